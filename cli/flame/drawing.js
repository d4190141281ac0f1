// What the parts of the page share. Names reach the page only as textContent or as text on a canvas.
export const byId = id => document.getElementById(id);
export const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
// One step on or back in a ring. From -1, that is the first or the last.
export const cycle = (index, by, count) => index < 0 && by < 0 ? count - 1 : (index + by + count) % count;
// Whether a result that was computed from the first values still holds.
export const isSame = (old, values) => old?.every((value, i) => value === values[i]) ?? false;

export const MONOSPACE = "12px ui-monospace, monospace";

export function textElement(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

export function legendEntry(tag, text, colour) {
  const entry = textElement(tag, text, "swatch");
  entry.style.setProperty("--swatch", `var(--${colour})`);
  return entry;
}

export const LETTER_PX = Object.assign(document.createElement("canvas").getContext("2d"), { font: MONOSPACE })
  .measureText("m").width;

// Clears the canvas. Returns a pen that draws in CSS pixels, and a function that gives the theme's colours.
export function beginDrawing(canvas) {
  const style = getComputedStyle(canvas);
  const colours = {};

  canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
  canvas.height = Math.round(canvas.clientHeight * devicePixelRatio);
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  return [pen, name => colours[name] ??= style.getPropertyValue(`--${name}`)];
}

export function showTooltip(event, lines) {
  const tooltip = byId("tooltip");

  tooltip.hidden = !lines;
  if (!lines)
    return;
  tooltip.replaceChildren(...lines.map(line => textElement("div", line)));
  const below = event.clientY + 18, height = tooltip.offsetHeight;
  tooltip.style.left = `${clamp(event.clientX + 12, 0, innerWidth - tooltip.offsetWidth - 8)}px`;
  tooltip.style.top = `${below + height < innerHeight ? below : Math.max(0, event.clientY - height - 10)}px`;
}

// Runs the handler of a key, and leaves the browser's own shortcuts alone.
export function onKeys(element, handlers) {
  element.addEventListener("keydown", event => {
    if (!Object.hasOwn(handlers, event.key) || event.ctrlKey || event.altKey || event.metaKey)
      return;
    event.preventDefault();
    handlers[event.key](event);
  });
}
