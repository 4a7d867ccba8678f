const element = (id) => document.getElementById(id);
const slider = element("threshold");
const box = element("chosen");
const { hits, alarms, costs, test } = JSON.parse(slider.dataset.counts);
const show = (id, text) => { element(id).textContent = text; };
const number = (value) => value.toLocaleString("en", { maximumSignificantDigits: 12 });
const share = (part, whole) => (whole ? `${((100 * part) / whole).toFixed(1)}%` : "–");

// Quote a path as a POSIX shell needs it, and so that it is not taken for an option.
const quoted = (path) => {
  const word = path.replace(/^-/, "./-");
  return /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
};

const showCounts = () => {
  const step = Math.round(slider.value * (hits.length - 1));
  const [found, wrong, missed] = [hits[step], alarms[step], hits[0] - hits[step]];
  show("criterion", `threshold=${slider.value}`);
  show("flagged", number(found + wrong));
  show("found", number(found));
  show("missed", number(missed));
  show("alarms", number(wrong));
  show("cleared", number(alarms[0] - wrong));
  show("precision", share(found, found + wrong));
  show("recall", share(found, hits[0]));
  if (costs) show("cost", number(costs[0] * wrong + costs[1] * missed));
  if (test) show("test-flagged", number(test[step]));
};

slider.addEventListener("input", () => {
  box.value = slider.value;
  showCounts();
});

// The slider rounds a typed threshold to the nearest one that has counts.
box.addEventListener("input", () => {
  if (box.value === "") return;
  slider.value = box.value;
  showCounts();
});
box.addEventListener("change", () => slider.dispatchEvent(new Event("input")));

element("file").addEventListener("input", ({ target }) => {
  show("data", quoted(target.value || target.placeholder));
});

// The command is also selected, so that it can be copied by hand where the clipboard is refused.
element("copy").addEventListener("click", () => {
  getSelection().selectAllChildren(element("command"));
  navigator.clipboard?.writeText(element("command").textContent).catch(() => {});
});
