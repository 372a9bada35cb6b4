// Each system's edits, searched and sorted. Only the rows on screen are drawn.
const PAGE = 20;
const sources = data.sources;

// A rewrite as [kept, removed, added] texts, from its source and its edits.
function pieces(source, changes) {
  let at = 0;
  const take = (length) => source.slice(at, (at += length));
  return [...changes.map(([kept, removed, added]) => [take(kept), take(removed), added]), [source.slice(at), "", ""]];
}

for (const system of data.systems) {
  const whole = (changes, row) => pieces(sources[row], changes).map(([kept, , added]) => kept + added);
  system.outputs = system.changes.map((changes, row) => whole(changes, row).join(""));
}

// Without its <del> elements, the result reads exactly as the rewrite.
function diff(source, changes) {
  const marked = (tag, text) => {
    const words = text.trimEnd() || text;
    return text ? [element(tag, {}, words), tag === "ins" ? text.slice(words.length) : ""] : [];
  };
  return pieces(source, changes).flatMap(([kept, old, added]) => [kept, ...marked("del", old), ...marked("ins", added)]);
}

// A metric with no better direction, such as length, is only higher or lower.
const describe = (verdict, metric) =>
  metric.higherIsBetter === null ? { better: "higher", worse: "lower" }[verdict] : verdict;

let view;

function article(row) {
  const { shown, system, metric, column, gain } = view;
  const verdict = gain(row) > 0 ? "better" : gain(row) < 0 ? "worse" : "";
  const gap = verdict && `${metric.name} ${describe(verdict, metric)} by ${format(Math.abs(gain(row)), metric)}`;
  const heading = element(
    "h3",
    {},
    `Row ${row + 1}`,
    system.seen.includes(row) ? element("span", { class: "tag" }, "in the training data") : "",
    element("span", { class: `gap ${metric.higherIsBetter === null ? "" : verdict}` }, gap),
  );
  const lines = shown.map((one) =>
    element(
      "div",
      { class: "rewrite" },
      element("span", { class: "who" }, element("span", { class: "dot", style: `background:${one.colour}` }), one.name),
      element("span", { class: "text", dir: "auto" }, diff(sources[row], one.changes[row])),
      element("span", { class: "score" }, one.rows[column] ? format(one.rows[column][row], metric) : "–"),
    ),
  );
  return element("article", {}, heading, lines);
}

function showMore() {
  const drawn = byId("rows").childElementCount;
  byId("rows").append(...view.rows.slice(drawn, drawn + PAGE).map(article));
  byId("more").hidden = drawn + PAGE >= view.rows.length;
}

function showRewrites() {
  const [system, rival] = ["system", "rival"].map((id) => data.systems[byId(id).value]);
  const column = byId("metric").value;
  const metric = data.metrics[column];
  const [ours, theirs] = [system.rows[column], rival.rows[column]];
  const differ = (row) => ours && theirs && system.outputs[row] !== rival.outputs[row];
  const gain = (row) => (differ(row) ? (ours[row] - theirs[row]) * (metric.higherIsBetter === false ? -1 : 1) : 0);
  const shown = data.systems.filter((one) => one.anchor || one === system || one === rival);
  const query = byId("search").value.toLowerCase();
  const rows = [...sources.keys()].filter((row) => shown.some((one) => one.outputs[row].toLowerCase().includes(query)));
  const direction = { win: -1, loss: 1, row: 0 }[byId("order").value];
  rows.sort((a, b) => direction * (gain(a) - gain(b)));

  const count = (test) => rows.filter(test).length.toLocaleString("en");
  const [ahead, behind] = [count((row) => gain(row) > 0), count((row) => gain(row) < 0)];
  byId("count").textContent =
    `${rows.length.toLocaleString("en")} of ${sources.length.toLocaleString("en")} rows.` +
    (ours && theirs ? ` ${system.name} is ${describe("better", metric)} on ${ahead} and ${describe("worse", metric)} on ${behind}.` : "") +
    (shown.some((one) => one.seeds > 1) ? " Of several seeds, the first is shown." : "");
  view = { rows, shown, system, metric, column, gain };
  byId("rows").replaceChildren();
  showMore();
}

offer("system", data.systems, data.featured);
offer("rival", data.systems, data.baseline);
offer("metric", data.metrics, data.plot[0]);
byId("examples").addEventListener("input", showRewrites);
byId("more").addEventListener("click", showMore);
showRewrites();
