// What the graph and the timeline share. Names reach the page only as textContent or as text on a canvas.
const byId = id => document.getElementById(id);
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const number = value => value.toLocaleString("en-US", { maximumFractionDigits: 2 });
const percent = (part, whole) => `${(100 * part / (whole || 1)).toFixed(2)}%`;
const rate = value => value.toLocaleString("en-US", { maximumSignificantDigits: 3 });
const ratio = (before, after) => before === 0 ? "new" : after === 0 ? "gone" : `${(after / before).toFixed(2)}×`;

function quantity(weight, unit) {
  if (unit !== "µs" || weight < 1e3)
    return `${number(weight)} ${unit}`;
  return weight < 1e6 ? `${number(weight / 1e3)} ms` : `${number(weight / 1e6)} s`;
}

function textElement(tag, text) {
  return Object.assign(document.createElement(tag), { textContent: text });
}

// Clears the canvas. Returns a pen that draws in CSS pixels, and a function that gives the theme's colours.
function beginDrawing(canvas) {
  const style = getComputedStyle(canvas);
  const colours = {};

  canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
  canvas.height = Math.round(canvas.clientHeight * devicePixelRatio);
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  return [pen, name => colours[name] ??= style.getPropertyValue(`--${name}`)];
}

function showTooltip(event, lines) {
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
function onKeys(element, handlers) {
  element.addEventListener("keydown", event => {
    if (!handlers[event.key] || event.ctrlKey || event.altKey || event.metaKey)
      return;
    event.preventDefault();
    handlers[event.key](event);
  });
}
