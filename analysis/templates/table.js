// Sorts and filters the table of every cell. Without it the table is still complete.
const table = document.querySelector("#cells table");
const rows = Array.from(table.tBodies[0].rows);
const filter = document.querySelector("#filter");
const texts = new Map(rows.map((row) => [row, row.textContent.toLowerCase()]));

filter.addEventListener("input", () => {
  const words = filter.value.toLowerCase().split(/\s+/);
  for (const row of rows) row.hidden = !words.every((word) => texts.get(row).includes(word));
  const shown = rows.filter((row) => !row.hidden).length;
  document.querySelector("#shown").textContent = `${shown} of ${rows.length} cells`;
});

function order(a, b, sign) {
  // What was not measured comes last in either direction.
  if (a === "-" || b === "-") return (a === "-") - (b === "-");
  const [x, y] = [a, b].map((text) => parseFloat(text.replaceAll(",", "")));
  return sign * (isNaN(x) || isNaN(y) ? a.localeCompare(b, "en", { numeric: true }) : x - y);
}

table.querySelectorAll("th").forEach((heading, column) => {
  const button = document.createElement("button");
  button.append(...heading.childNodes);
  heading.append(button);
  button.addEventListener("click", () => {
    const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    table.querySelectorAll("th").forEach((other) => other.removeAttribute("aria-sort"));
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const text = (row) => row.cells[column].textContent;
    table.tBodies[0].append(...rows.sort((a, b) => order(text(a), text(b), sign)));
  });
});
