const slider = document.getElementById("threshold");
const [hits, alarms] = JSON.parse(slider.dataset.counts);
const show = (id, text) => { document.getElementById(id).textContent = text; };
const count = (rows) => Math.round(rows).toLocaleString("en");
const share = (part, whole) => (whole ? `${((100 * part) / whole).toFixed(1)}%` : "–");

slider.addEventListener("input", () => {
  const step = Math.round(slider.value * (hits.length - 1));
  const [found, wrong] = [hits[step], alarms[step]];
  show("chosen", slider.value);
  show("found", count(found));
  show("missed", count(hits[0] - found));
  show("alarms", count(wrong));
  show("cleared", count(alarms[0] - wrong));
  show("precision", share(found, found + wrong));
  show("recall", share(found, hits[0]));
});
