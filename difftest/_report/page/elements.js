"use strict";
// The run's text reaches the page only as text nodes and attribute values, never as markup.

const byId = (id) => document.getElementById(id);
const embedded = (id) => JSON.parse(byId(id).textContent);
const thousands = (number) => number.toLocaleString("en-US");
const counted = (number, noun) => `${thousands(number)} ${noun}${number === 1 ? "" : "s"}`;
const shareOf = (part, whole) => (part === whole ? thousands(whole) : `${thousands(part)} of ${thousands(whole)}`);
const address = (fields) => `#${new URLSearchParams(fields)}`;

const matrix = embedded("matrix-data");
const states = Object.fromEntries(matrix.states.map((state) => [state.name, state]));

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat().filter(Boolean));
  return node;
}

function element(tag, attributes = {}, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

function shape(tag, attributes = {}, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function button(label, action) {
  const node = element("button", { type: "button" }, label);
  node.addEventListener("click", () => action(node));
  return node;
}

function chip(state, text, title) {
  const { symbol, meaning } = states[state];
  return element("span", { class: `chip ${state}`, title: title ?? meaning }, `${symbol} ${text}`);
}

const note = (text) => element("p", { class: "quiet note" }, text);

function factList(rows) {
  const given = rows.filter(([, value]) => value);
  return element("dl", { class: "facts" }, given.flatMap(([label, value]) => [element("dt", {}, label), element("dd", {}, value)]));
}

function table(titles, rows) {
  const row = (tag, texts) => element("tr", {}, texts.map((text) => element(tag, {}, text)));
  return element("table", { class: "numbers" }, row("th", titles), rows.map((texts) => row("td", texts)));
}

// The body is drawn when it is first opened.
function disclosure(name, heading, drawBody, isOpen = false) {
  const node = element("details", { class: name }, element("summary", {}, heading));
  node.open = isOpen;
  if (isOpen) node.append(drawBody());
  else node.addEventListener("toggle", () => node.append(drawBody()), { once: true });
  return node;
}

// Draws a page of items at a time, since laying out thousands of rows is what would be slow.
function paged(list, footer, items, size, draw, noun = "", atFirst = 0) {
  let shown = 0;
  function show(count) {
    const added = items.slice(shown, shown + count).map(draw);
    list.append(...added);
    // The button that had the focus goes, so the focus moves to the first new item.
    if (footer.contains(document.activeElement)) added[0].querySelector("summary, button").focus();
    shown += count;
    const left = items.length - shown;
    footer.replaceChildren();
    if (left > size && noun) footer.append(button(`Show ${size} more`, () => show(size)));
    if (left > 0) footer.append(button(`Show all ${thousands(items.length)} ${noun}`.trim(), () => show(left)));
  }
  list.replaceChildren();
  footer.replaceChildren();
  show(Math.max(size, atFirst));
}

function pagedList(items, size, draw, noun, atFirst) {
  const [list, footer] = [element("div"), element("p", { class: "more" })];
  paged(list, footer, items, size, draw, noun, atFirst);
  return element("div", {}, list, footer);
}

byId("theme").addEventListener("click", () => {
  const root = document.documentElement;
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = dark ? "light" : "dark";
});
