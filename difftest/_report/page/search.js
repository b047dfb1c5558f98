// What the words in the search box mean.

// People write an op's name as their code has it.
const MODULE_NAMES = [
  [/^f\./, "nn.functional."],
  [/^(mindtorch\.)?torch\.(?=.)|^(mindspore|ms)\.(?=.)/, ""],
];

// A word with a `*` is a glob for the name of an op, with or without its module. Any other is found in any text.
function wordMatcher(word) {
  const wanted = MODULE_NAMES.reduce((text, [prefix, plain]) => text.replace(prefix, plain), word);
  const parts = wanted.split(/\*+/).map((part) => part.replace(/\W/g, "\\$&"));
  if (parts.length > 1) {
    const glob = new RegExp(`(^|\\.)${parts.join(".*")}$`, "is");
    return ({ names }) => names.some((name) => glob.test(name.split("(")[0]));
  }
  // `torch.add` asks for a name, and not for each message that has "add" in it.
  const inText = new RegExp(wanted === word ? parts[0] : `(^|\\.)${parts[0]}(?![a-z])`, "i");
  return ({ names, texts = [], labels = [] }) =>
    names.some((name) => inText.test(name)) ||
    texts.some((text) => text.toLowerCase().includes(word)) ||
    labels.some((label) => label.toLowerCase().split(" ").includes(word));
}

// A word that is one of the run's dtypes or backends filters by that. Each of the other words must be found.
function parseSearch(search) {
  const fields = { dtype: matrix.dtypes, backend: matrix.targets.map(({ backend }) => backend) };
  const [chosen, matchers] = [{}, []];
  for (const word of search.toLowerCase().split(/\s+/).filter(Boolean)) {
    const field = Object.keys(fields).find((name) => !chosen[name] && fields[name].includes(word));
    if (field) chosen[field] = word;
    else matchers.push(wordMatcher(word));
  }
  return { chosen, matches: (subject) => matchers.every((matcher) => matcher(subject)) };
}
