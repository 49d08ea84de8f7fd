// A box around the thing in a photo, drawn with a pointer or moved with the arrow keys.

import { make } from "./dom.js";

const SMALLEST = 0.04;
const STEP = 0.025;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const clamp = (value, least, most) => Math.min(most, Math.max(least, value));

// Places a node over its parent. `box` is [left, top, right, bottom], as fractions of the photo.
export function place(node, [left, top, right, bottom]) {
  node.style.inset = [top, 1 - right, 1 - bottom, left].map((share) => `${100 * share}%`).join(" ");
  return node;
}

export const outline = ({ name, box }) => place(make("div", { className: "detection" }, make("span", {}, name)), box);

export class BoxedPhoto {
  box = null;
  #outline = make("div", { className: "box", tabIndex: 0, role: "application", hidden: true });
  #onchange;

  constructor(image, onchange) {
    this.node = make("div", { className: "frame" }, image, this.#outline);
    this.#onchange = onchange;
    this.#outline.ariaLabel = "Box. Arrow keys move it, and with Shift they resize it.";
    this.#outline.onkeydown = (event) => this.#press(event);
    this.node.onpointerdown = (event) => {
      // A finger scrolls the page, until the user asks for a box.
      if (!event.button && (event.pointerType !== "touch" || this.box)) this.#draw(event);
    };
  }

  set(box) {
    this.box = box;
    this.#outline.hidden = !box;
    this.node.classList.toggle("boxed", Boolean(box));
    if (box) place(this.#outline, box);
    this.#onchange();
  }

  toggle() {
    this.set(this.box ? null : [0.25, 0.25, 0.75, 0.75]);
    this.#outline.focus();
  }

  #point({ clientX, clientY }) {
    const { left, top, width, height } = this.node.getBoundingClientRect();
    return [clamp((clientX - left) / width, 0, 1), clamp((clientY - top) / height, 0, 1)];
  }

  #draw(start) {
    const [x, y] = this.#point(start);
    this.node.setPointerCapture(start.pointerId);
    this.node.onpointerup = this.node.onpointercancel = () => (this.node.onpointermove = null);
    this.node.onpointermove = (event) => {
      const [toX, toY] = this.#point(event);
      if (Math.min(Math.abs(toX - x), Math.abs(toY - y)) < SMALLEST) return;
      this.set([Math.min(x, toX), Math.min(y, toY), Math.max(x, toX), Math.max(y, toY)]);
    };
  }

  #press(event) {
    if (!ARROWS[event.key]) return;
    event.preventDefault();
    const box = [...this.box];
    ARROWS[event.key].forEach((sign, axis) => {
      const [start, end] = [box[axis], box[axis + 2]];
      const move = clamp(sign * STEP, event.shiftKey ? start + SMALLEST - end : -start, 1 - end);
      box[axis + 2] += move;
      if (!event.shiftKey) box[axis] += move;
    });
    this.set(box);
  }
}
