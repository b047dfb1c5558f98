// The view lives in the address, so that it can be passed on and Back undoes a filter.
// An entry of the history also holds the reader's place: how far the lists are unfolded, and the scroll position.

const inAddress = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
let drawn; // the address of the filters that the page shows
let typing = false;

function draw(chosen, place) {
  if (drawn === address(chosen) && !place) return;
  drawn = address(chosen);
  const filters = filtersFrom(chosen);
  const [causeCount, opCount] = [drawCauses(filters, place), drawMatrix(filters, place)];
  const named = Object.entries(chosen).filter(([name]) => name !== "order");
  const by = named.map(([name, value]) => `${name} “${value}”`).join(", ");
  const left = `${counted(causeCount, "cause")} and ${counted(opCount, matrix.noun)}`;
  byId("filtered").hidden = !named.length;
  byId("filtered").textContent = `Filtered by ${by}: ${left}. The totals are those of the whole run.`;
  for (const name of FIELDS) form.elements[name].classList.toggle("set", name in chosen);
  for (const link of document.querySelectorAll("a[data-at]")) {
    link.href = address({ ...chosen, at: link.dataset.at });
  }
}

function rememberPlace() {
  const listed = (selector) => [...document.querySelectorAll(selector)];
  const place = {
    scroll: scrollY,
    groups: listed("#cause-list > div > div > *").length,
    ops: listed(".op").length,
    openCauses: listed(".cause[open]").map((node) => node.dataset.id),
    openOps: listed(".op [aria-expanded=true]").map((node) => node.textContent),
  };
  history.replaceState(place, "");
}

function followAddress() {
  const given = inAddress(), place = history.state;
  showInForm(given);
  draw(chosenInForm(), place);
  typing = false;
  if (place) return scrollTo(0, place.scroll);
  const target = (given.cause && revealCause(given.cause)) || byId(given.at);
  target?.focus({ preventScroll: true });
  target?.scrollIntoView();
}

// The lists change their lengths, and the section that the reader is looking at must not move away.
function keepingSection(change) {
  const edge = Math.max(form.getBoundingClientRect().bottom, 0);
  const top = (section) => section.getBoundingClientRect().top;
  const sections = [...document.querySelectorAll("#filters ~ section")];
  const section = sections.findLast((each) => top(each) < innerHeight / 2);
  const before = section && top(section);
  change();
  if (section && before < edge) section.scrollIntoView();
  else if (section) scrollBy(0, top(section) - before);
}

function followForm({ target }) {
  const chosen = chosenInForm(), isSearch = target.name === "search", { at } = inAddress();
  if (drawn === address(chosen)) return;
  rememberPlace();
  // A word that is being typed is one step of the history, and not one for each letter.
  history[typing && isSearch ? "replaceState" : "pushState"](null, "", address(at ? { ...chosen, at } : chosen));
  typing = isSearch;
  keepingSection(() => draw(chosen));
}

offer("backend", matrix.targets.map(({ backend }) => backend));
offer("mode", matrix.targets.map(({ mode }) => mode));
offer("dtype", [...matrix.dtypes].sort(new Intl.Collator("en", { numeric: true }).compare));
offer("check", [...matrix.checks].sort());
form.addEventListener("input", followForm);
form.addEventListener("focusout", () => (typing = false));
form.addEventListener("submit", (event) => event.preventDefault());
byId("clear").addEventListener("click", (event) => {
  showInForm({ order: form.elements.order.value });
  followForm(event);
});
document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='#']");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  rememberPlace();
  history[link.hash === location.hash ? "replaceState" : "pushState"](null, "", link.hash);
  followAddress();
});
history.scrollRestoration = "manual";
addEventListener("scrollend", rememberPlace);
addEventListener("popstate", followAddress);
// Focus and links scroll clear of the filters, whose height depends on the window and on what they say.
const keepClear = () => document.documentElement.style.setProperty("--filters", `${form.offsetHeight}px`);
new ResizeObserver(keepClear).observe(form);
keepClear();
followAddress();
