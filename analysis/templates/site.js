// Menus, copy buttons, sorting and filtering. Without this script every page is still complete.
const make = (tag, properties) => Object.assign(document.createElement(tag), properties);

// In the address, so that it survives Back and can be passed on.
function keep(wanted, name, value) {
  if (value) wanted.set(name, value);
  else wanted.delete(name);
  history.replaceState(null, "", `?${wanted}${location.hash}`);
}

// Each menu offers what was measured with the choices before it.
function choose(chooser) {
  const panels = Array.from(chooser.querySelectorAll(".panel"));
  const choices = new Map(panels.map((panel) => [panel, JSON.parse(panel.dataset.choice)]));
  const names = JSON.parse(chooser.dataset.names);
  const menus = names.map((name) => make("select", { name: name.toLowerCase() }));
  const bar = make("div", { className: "menus" });
  names.forEach((name, place) => {
    bar.appendChild(make("label", { textContent: name })).append(menus[place]);
  });
  chooser.prepend(bar);
  chooser.classList.add("ready");

  const wanted = new URLSearchParams(location.search);
  function show() {
    let fitting = panels;
    menus.forEach((menu, place) => {
      const values = [...new Set(fitting.map((panel) => choices.get(panel)[place]))];
      menu.replaceChildren(...values.map((value) => new Option(value, value)));
      if (values.includes(wanted.get(menu.name))) menu.value = wanted.get(menu.name);
      fitting = fitting.filter((panel) => choices.get(panel)[place] === menu.value);
    });
    for (const panel of panels) panel.hidden = !fitting.includes(panel);
  }
  bar.addEventListener("change", ({ target }) => {
    keep(wanted, target.name, target.value);
    show();
  });
  show();
}

function offerCopy(line) {
  const code = line.querySelector("code");
  const button = line.appendChild(make("button", { textContent: "Copy" }));
  button.addEventListener("click", async () => {
    getSelection().selectAllChildren(code);
    try {
      await navigator.clipboard.writeText(code.textContent);
      button.textContent = "Copied";
    } catch {
      button.textContent = "Selected"; // the browser keeps this page from the clipboard
    }
  });
}

function order(a, b, sign) {
  // What was not measured comes last in either direction.
  if (a === "-" || b === "-") return (a === "-") - (b === "-");
  const [x, y] = [a, b].map((text) => parseFloat(text.replaceAll(",", "")));
  return sign * (isNaN(x) || isNaN(y) ? a.localeCompare(b, "en", { numeric: true }) : x - y);
}

// A whole word. If no cell has it, the start of one, as while it is being typed.
function patternOf(word, texts) {
  const start = `(?<![a-z0-9])${word.replace(/[^\w]/g, "\\$&")}`;
  const whole = new RegExp(`(?<!_)${start}(?!\\w)`, "i");
  return texts.some((text) => whole.test(text)) ? whole : new RegExp(start, "i");
}

function sortAndFilter(table) {
  const [filter, sort, shown, all] = ["filter", "sort", "shown", "all"].map((id) =>
    document.getElementById(id),
  );
  const cells = Array.from(table.tBodies);
  const headings = Array.from(table.tHead.rows[0].cells);
  const words = new Map(cells.map((cell) => [cell, cell.dataset.words]));
  const wanted = new URLSearchParams(location.search);

  function show() {
    const patterns = filter.value.match(/\S+/g)?.map((word) => patternOf(word, [...words.values()]));
    const fitting = cells.filter((cell) => (patterns ?? []).every((one) => one.test(words.get(cell))));
    const most = wanted.has("all") ? Infinity : 25;
    const visible = new Set(fitting.slice(0, most));
    for (const cell of cells) cell.hidden = !visible.has(cell);
    shown.textContent = `${fitting.length} of ${cells.length} cells`;
    all.hidden = fitting.length <= most;
    all.textContent = `Show all ${fitting.length}`;
  }
  function sortBy(column, sign) {
    for (const heading of headings) heading.removeAttribute("aria-sort");
    headings[column].setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    sort.value = `${column} ${sign}`;
    keep(wanted, "sort", (sign > 0 ? "" : "-") + headings[column].textContent);
    const text = (cell) => cell.rows[0].cells[column].textContent;
    table.append(...cells.sort((a, b) => order(text(a), text(b), sign)));
    show();
  }

  sort.append(make("option", { disabled: true, selected: true }));
  headings.forEach((heading, column) => {
    const name = heading.textContent;
    sort.append(new Option(`${name} ▲`, `${column} 1`), new Option(`${name} ▼`, `${column} -1`));
    heading.replaceChildren(make("button", { textContent: name }));
    heading.addEventListener("click", () => sortBy(column, sort.value === `${column} 1` ? -1 : 1));
  });
  sort.addEventListener("change", () => sortBy(...sort.value.split(" ").map(Number)));
  filter.addEventListener("input", () => {
    keep(wanted, "filter", filter.value);
    show();
  });
  all.addEventListener("click", () => {
    keep(wanted, "all", "yes");
    show();
  });

  filter.value = wanted.get("filter") ?? "";
  const [, minus, name] = (wanted.get("sort") ?? "").match(/^(-?)(.*)/);
  const column = headings.findIndex((heading) => heading.textContent === name);
  if (column < 0) show();
  else sortBy(column, minus ? -1 : 1);
}

if (location.protocol === "file:") {
  for (const part of document.querySelectorAll(".served, .unserved")) part.hidden = !part.hidden;
}
document.querySelectorAll(".chooser").forEach(choose);
document.querySelectorAll(".line").forEach(offerCopy);
document.querySelectorAll("#cells").forEach(sortAndFilter);
