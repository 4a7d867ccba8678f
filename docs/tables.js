// On a phone, style.css shows each row of a table as a block, whose cells carry their headings.
for (const cell of document.querySelectorAll(".md-typeset table:not([class]) td")) {
  const headings = cell.closest("table").rows[0].cells;
  cell.dataset.heading = headings[cell.cellIndex].textContent;
}
