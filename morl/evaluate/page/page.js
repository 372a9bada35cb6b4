// The data, and the few ways that the page makes elements. Text only ever enters as text nodes.
const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat()) node.append(child);
  return node;
}
const element = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const shape = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function offer(id, items, chosen) {
  byId(id).append(...items.map((item, index) => element("option", { value: index }, item.name)));
  byId(id).value = chosen;
}

const format = (value, metric) => (Math.abs(value) < 1e6 ? value.toFixed(metric.decimals) : value.toExponential(2));

const PALETTE = ["#e08a1e", "#3672e0", "#a257d4", "#12a0a0", "#d6508f", "#7c9a1d", "#a0683c"];
data.systems.forEach((system, index) => {
  system.colour = system.anchor ? (index ? "var(--ink)" : "#98a1b0") : PALETTE[(index - 1) % PALETTE.length];
});
for (const dot of document.querySelectorAll(".dot")) dot.style.background = data.systems[dot.dataset.system].colour;
