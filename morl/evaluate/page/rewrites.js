// Word-level diffs, searched and sorted. Only the rows on screen are diffed and drawn.
const PAGE = 20;
const LARGEST_DIFF = 2e7; // word pairs; past this, all after the first change is shown as one replacement
const segmenter = new Intl.Segmenter(undefined, { granularity: "word" });
const sources = data.systems[0].outputs;

// Words with the space after them. Intl finds the words of scripts that have no spaces.
function words(text) {
  const found = [];
  for (const { segment } of segmenter.segment(text)) {
    if (found.length && !segment.trim()) found[found.length - 1] += segment;
    else found.push(segment);
  }
  return found;
}

// The [i, j] positions of a longest common subsequence of two lists.
function common(a, b) {
  let start = 0;
  while (start < a.length && a[start] === b[start]) start++;
  const pairs = Array.from({ length: start }, (_, i) => [i, i]);
  const width = b.length - start + 1;
  if ((a.length - start) * width > LARGEST_DIFF) return pairs;
  const lengths = new Uint16Array((a.length - start + 1) * width);
  const at = (i, j) => (i - start) * width + j - start;
  for (let i = a.length - 1; i >= start; i--) {
    for (let j = b.length - 1; j >= start; j--) {
      lengths[at(i, j)] =
        a[i] === b[j] ? lengths[at(i + 1, j + 1)] + 1 : Math.max(lengths[at(i + 1, j)], lengths[at(i, j + 1)]);
    }
  }
  for (let i = start, j = start; i < a.length && j < b.length; ) {
    if (a[i] === b[j]) pairs.push([i++, j++]);
    else if (lengths[at(i + 1, j)] >= lengths[at(i, j + 1)]) i++;
    else j++;
  }
  return pairs;
}

// Without its <del> elements, the result reads exactly as `after`.
function diff(before, after) {
  const [a, b] = [words(before), words(after)];
  const bare = (list) => list.map((word) => word.trim());
  const nodes = [];
  let [i, j] = [0, 0];
  for (const [nextI, nextJ] of [...common(bare(a), bare(b)), [a.length, b.length]]) {
    const [removed, added] = [a.slice(i, nextI).join(""), b.slice(j, nextJ).join("")];
    if (removed) nodes.push(element("del", {}, removed.trimEnd() || removed));
    if (added) nodes.push(element("ins", {}, added.trimEnd()), added.slice(added.trimEnd().length));
    nodes.push(b[nextJ] ?? "");
    [i, j] = [nextI + 1, nextJ + 1];
  }
  return nodes;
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
      element("span", { class: "text", dir: "auto" }, diff(sources[row], one.outputs[row])),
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
