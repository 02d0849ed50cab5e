// One measure of a route: its latest value, and its recent past.

import { element, refill, svgElement } from "./dom.js";
import { seconds } from "./format.js";

/** @import { Measure, Sample } from "./api.js" */

const [WIDTH, HEIGHT] = [300, 100];
const SHORTEST_SPAN_MS = 60000;
/** The line is broken where samples are further apart, or have no value. */
const LONGEST_STEP_MS = 40000;

export class Chart {
  /** @type {Sample[]} */
  #samples = [];
  /** @type {number | null} How far along the chart the pointer is, from 0 to 1. */
  #pointer = null;
  #note = "";
  #value = element("strong", "value");
  #caption = element("span", "caption");
  #top = element("span", "top");
  #start = element("span");
  #area = svgElement("path", { class: "area" });
  #line = svgElement("path", { class: "line" });
  #cursor = svgElement("path", { class: "cursor" });

  /**
   * @param {string} title
   * @param {Measure} measure
   * @param {(value: number) => string} format
   * @param {number} leastTop The scale reaches at least this high, so that noise looks small.
   */
  constructor(title, measure, format, leastTop) {
    this.measure = measure;
    this.format = format;
    this.leastTop = leastTop;
    const box = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": "true" };
    const plot = svgElement("svg", box);
    const grid = svgElement("path", { class: "grid", d: `M0 0H${WIDTH}M0 ${HEIGHT / 2}H${WIDTH}` });
    plot.append(grid, this.#area, this.#line, this.#cursor);
    plot.addEventListener("pointermove", (event) => {
      const { left, width } = plot.getBoundingClientRect();
      this.#pointer = (event.clientX - left) / width;
      this.#draw();
    });
    plot.addEventListener("pointerleave", () => {
      this.#pointer = null;
      this.#draw();
    });
    const axis = element("div", "axis", this.#start, element("span", "", "now"));
    const heading = element("figcaption", "", element("span", "label", title), this.#value, this.#caption);
    this.root = element("figure", "chart", heading, element("div", "plot", this.#top, plot, axis));
    this.root.dataset.measure = measure;
  }

  /**
   * @param {Sample[]} samples Oldest first.
   * @param {string} note
   */
  update(samples, note) {
    this.#samples = samples;
    this.#note = note;
    this.#draw();
  }

  #draw() {
    const endMs = this.#samples.at(-1)?.at_ms ?? 0;
    const spanMs = Math.max(endMs - (this.#samples[0]?.at_ms ?? 0), SHORTEST_SPAN_MS);
    const values = this.#samples.flatMap((sample) => sample[this.measure] ?? []);
    const top = roundUp(Math.max(this.leastTop, ...values), this.measure.endsWith("_bytes"));
    /** @param {Sample} sample */
    const along = (sample) => 1 - (endMs - sample.at_ms) / spanMs;

    let [line, area] = ["", ""];
    for (const run of this.#runs()) {
      const xs = run.map((sample) => (along(sample) * WIDTH).toFixed(1));
      const ys = run.map((sample) => ((1 - (sample[this.measure] ?? 0) / top) * HEIGHT).toFixed(1));
      const points = xs.map((x, index) => `${x} ${ys[index]}`).join("L");
      line += `M${points}h0`;
      area += `M${xs[0]} ${HEIGHT}L${points}V${HEIGHT}z`;
    }
    this.#line.setAttribute("d", line);
    this.#area.setAttribute("d", area);
    this.root.classList.toggle("empty", values.length === 0);
    refill(this.#top, this.format(top));
    refill(this.#start, `${seconds(spanMs / 1000)} ago`);

    const pointer = this.#pointer;
    const picked = pointer === null ? undefined : this.#samples.find((sample) => along(sample) >= pointer);
    const value = (picked ?? this.#samples.at(-1))?.[this.measure] ?? null;
    this.#cursor.setAttribute("d", picked ? `M${along(picked) * WIDTH} 0V${HEIGHT}` : "");
    refill(this.#value, value === null ? "–" : this.format(value));
    refill(this.#caption, picked ? `at ${new Date(picked.at_ms).toLocaleTimeString()}` : this.#note);
  }

  /** The stretches of samples that a line may join. */
  #runs() {
    /** @type {Sample[][]} */
    const runs = [];
    this.#samples.forEach((sample, index) => {
      if (sample[this.measure] === null) return;
      const last = this.#samples[index - 1];
      const follows = last && last[this.measure] !== null && sample.at_ms - last.at_ms < LONGEST_STEP_MS;
      if (follows) runs[runs.length - 1].push(sample);
      else runs.push([sample]);
    });
    return runs;
  }
}

/** @type {(value: number, isBinary: boolean) => number} */
function roundUp(value, isBinary) {
  if (isBinary) return 2 ** Math.ceil(Math.log2(value));
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * ([1, 2, 3, 5].find((step) => step * unit >= value) ?? 10);
}
