"use strict";
// The page lists every wheel. This narrows it to the one that fits the reader's choices.

const form = document.getElementById("choose");
const offers = [...document.querySelectorAll(".offer")];
const rows = offers.flatMap((offer) =>
  [...offer.querySelectorAll(".wheel")].flatMap((wheel) =>
    wheel.dataset.pythons.split(" ").map((python) => ({ ...offer.dataset, python, offer, wheel }))));

// Each list offers only what the lists before it leave.
function narrow(changed) {
  let left = rows;
  for (const select of form.elements) {
    const { name } = select;
    const values = [...new Set(left.map((row) => row[name]))];
    if (name === "python") values.sort((a, b) => b.localeCompare(a, "en", { numeric: true }));
    // An older release is shown only when it is asked for.
    const keep = values.includes(select.value) && (name !== "release" || select === changed);
    const value = keep ? select.value : values.find((each) => !each.endsWith("t")) ?? values[0];
    select.replaceChildren(...values.map((each) => new Option(each === "none" ? "no GPU code" : each, each)));
    select.value = value;
    left = left.filter((row) => row[name] === value);
  }
  for (const { offer, wheel } of rows) offer.hidden = wheel.hidden = true;
  for (const { offer, wheel } of left) if (offer === left[0].offer) offer.hidden = wheel.hidden = false;
}

const { placeholder } = document.body.dataset;
const site = new URL(".", location).href.slice(0, -1).replace(/[^\w%/:.~@[\]+-]/g, (c) => `%${c.charCodeAt(0).toString(16)}`);
for (const offer of offers) {
  const [command, button] = offer.querySelector(".command").children;
  if (placeholder) command.textContent = command.textContent.replace(placeholder, () => site);
  button.hidden = false;
  button.addEventListener("click", () => {
    // Where the clipboard is closed to the page, the selection is left for Ctrl-C.
    getSelection().selectAllChildren(command);
    navigator.clipboard?.writeText(command.textContent).then(() => (button.textContent = "Copied"), () => {});
  });
}
form.addEventListener("change", ({ target }) => narrow(target));
form.hidden = false;
narrow();
