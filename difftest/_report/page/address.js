// The filters and the section live in the address, so that a view can be passed on and Back undoes a filter.

const address = (fields) => `#${new URLSearchParams(fields)}`;
let drawn; // the address of the filters that the page shows
let typing = false;

function draw(chosen) {
  if (drawn === address(chosen)) return;
  drawn = address(chosen);
  const filters = filtersFrom(chosen);
  const left = `${counted(drawCauses(filters), "cause")} and ${counted(drawMatrix(filters), "op")}`;
  const named = Object.entries(chosen).map(([name, value]) => `${name} “${value}”`);
  byId("filtered").hidden = !named.length;
  byId("filtered").textContent = `Filtered by ${named.join(", ")}: ${left}. The totals are those of the whole run.`;
  for (const name of FIELDS) form.elements[name].classList.toggle("set", name in chosen);
  for (const link of document.querySelectorAll("nav a")) link.href = address({ ...chosen, at: link.dataset.at });
}

function followAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  showInForm(Object.fromEntries(given));
  draw(chosenInForm());
  typing = false;
  if (given.has("at")) byId(given.get("at"))?.scrollIntoView();
}

function followForm({ target }) {
  const chosen = chosenInForm(), isSearch = target.name === "search";
  if (drawn === address(chosen)) return;
  // A word that is being typed is one step of the history, and not one for each letter.
  history[typing && isSearch ? "replaceState" : "pushState"](null, "", address(chosen));
  typing = isSearch;
  draw(chosen);
}

offer("backend", matrix.targets.map(({ backend }) => backend));
offer("mode", matrix.targets.map(({ mode }) => mode));
offer("dtype", [...matrix.dtypes].sort(new Intl.Collator("en", { numeric: true }).compare));
offer("check", [...matrix.checks].sort());
form.addEventListener("input", followForm);
form.addEventListener("focusout", () => (typing = false));
form.addEventListener("submit", (event) => event.preventDefault());
byId("clear").addEventListener("click", (event) => {
  showInForm({});
  followForm(event);
});
addEventListener("popstate", followAddress);
// Focus and links scroll clear of the filters, whose height depends on the window and on what they say.
const keepClear = () => document.documentElement.style.setProperty("--filters", `${form.offsetHeight}px`);
new ResizeObserver(keepClear).observe(form);
keepClear();
followAddress();
