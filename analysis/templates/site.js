// Menus, copy buttons, sorting and filtering. Without this script every page is still complete.
const make = (tag, properties) => Object.assign(document.createElement(tag), properties);

// Each menu offers what was measured with the choices before it. The address keeps the choice.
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
    wanted.set(target.name, target.value);
    history.replaceState(null, "", `?${wanted}`);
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

function sortAndFilter(table) {
  const [filter, sort, shown, all] = ["filter", "sort", "shown", "all"].map((id) =>
    document.getElementById(id),
  );
  const cells = Array.from(table.tBodies);
  const headings = Array.from(table.tHead.rows[0].cells);
  let most = 25;

  function show() {
    const words = filter.value.toLowerCase().split(/\s+/);
    const fits = (cell) => words.every((word) => cell.dataset.words.toLowerCase().includes(word));
    const fitting = cells.filter(fits);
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
  filter.addEventListener("input", show);
  all.addEventListener("click", () => {
    most = Infinity;
    show();
  });
  show();
}

document.querySelectorAll(".chooser").forEach(choose);
document.querySelectorAll(".line").forEach(offerCopy);
document.querySelectorAll("#cells").forEach(sortAndFilter);
