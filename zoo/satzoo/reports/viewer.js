"use strict";

const ZOOM_FACTOR = 2;
const MIN_VIEW_SIZE = 16; // In pixels of the scene.

/** Connect the controls of one scene's viewer. The SVG's user units are pixels of the scene. */
function initializeViewer(figure) {
  const svg = figure.querySelector("svg");
  const view = svg.viewBox.baseVal;
  const { width, height } = view;

  /** Center the view near (x, y), with `fraction` of the scene's width and height visible. */
  function setView(x, y, fraction) {
    const clamp = (value, minimum, maximum) => Math.min(Math.max(value, minimum), maximum);
    const scale = clamp(fraction, MIN_VIEW_SIZE / Math.max(width, height), 1);
    const left = clamp(x - (width * scale) / 2, 0, width * (1 - scale));
    const top = clamp(y - (height * scale) / 2, 0, height * (1 - scale));
    svg.setAttribute("viewBox", [left, top, width * scale, height * scale].join(" "));
  }

  const getCenter = () => ({ x: view.x + view.width / 2, y: view.y + view.height / 2 });
  const getPointer = (event) =>
    new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM().inverse());
  const addListener = (selector, type, listener) =>
    figure.querySelector(selector)?.addEventListener(type, listener);

  /** Magnify by `factor`, and keep `anchor` at its position on the screen. */
  function zoomView(factor, anchor = getCenter()) {
    const { x, y } = getCenter();
    setView(anchor.x + (x - anchor.x) / factor, anchor.y + (y - anchor.y) / factor, view.width / width / factor);
  }

  addListener(".zoom-in", "click", () => zoomView(ZOOM_FACTOR));
  addListener(".zoom-out", "click", () => zoomView(1 / ZOOM_FACTOR));
  addListener(".zoom-reset", "click", () => setView(0, 0, 1));
  addListener("svg", "dblclick", (event) => zoomView(ZOOM_FACTOR, getPointer(event)));
  addListener("svg", "wheel", (event) => {
    if (!event.ctrlKey && !event.metaKey) return; // The page scrolls.
    event.preventDefault();
    zoomView(Math.exp(-event.deltaY / 300), getPointer(event));
  });

  let dragAnchor;
  addListener("svg", "pointerdown", (event) => {
    dragAnchor = getPointer(event);
    svg.setPointerCapture(event.pointerId);
  });
  addListener("svg", "pointermove", (event) => {
    if (!svg.hasPointerCapture(event.pointerId)) return;
    const [center, pointer] = [getCenter(), getPointer(event)];
    setView(center.x + dragAnchor.x - pointer.x, center.y + dragAnchor.y - pointer.y, view.width / width);
  });

  addListener(".opacity", "input", ({ target }) => {
    figure.querySelector(".map").setAttribute("opacity", target.value / 100);
  });
  addListener(".show-marks", "input", ({ target }) => {
    figure.querySelector(".marks").setAttribute("visibility", target.checked ? "visible" : "hidden");
  });

  /** Place the divider within the visible part, so that the swipe stays usable at any zoom. */
  function updateSwipe() {
    const fraction = figure.querySelector(".swipe").value / 100;
    const x = fraction && view.x + fraction * view.width;
    const divider = figure.querySelector(".divider");
    figure.querySelector(".reference").setAttribute("width", x);
    divider.setAttribute("transform", `translate(${x})`);
    divider.setAttribute("visibility", fraction ? "visible" : "hidden");
  }
  if (figure.querySelector(".swipe")) {
    addListener(".swipe", "input", updateSwipe);
    new MutationObserver(updateSwipe).observe(svg, { attributeFilter: ["viewBox"] });
  }

  for (const button of figure.closest("section").querySelectorAll("[data-box]")) {
    button.addEventListener("click", () => {
      const [left, top, right, bottom] = button.dataset.box.split(" ").map(Number);
      const fraction = 2 * Math.max((right - left) / width, (bottom - top) / height);
      setView((left + right) / 2, (top + bottom) / 2, fraction);
      figure.scrollIntoView({ block: "nearest" });
    });
  }
}

document.querySelectorAll(".viewer").forEach(initializeViewer);
