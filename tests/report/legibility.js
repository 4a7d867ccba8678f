// Measures what a reader sees. For each piece of visible text, this returns the text, its size in
// pixels, its WCAG contrast ratio, and whether it is cut off or needs sideways scrolling.
() => {
  const channels = (colour) => colour.match(/[\d.]+/g).map(Number);
  const luminance = (colour) => {
    const [red, green, blue] = channels(colour).map((value) => value / 255)
      .map((value) => (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4));
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
  };
  const contrast = (one, other) => {
    const [low, high] = [luminance(one), luminance(other)].sort((a, b) => a - b);
    return (high + 0.05) / (low + 0.05);
  };
  const background = (element) => {
    const colour = getComputedStyle(element).backgroundColor;
    return channels(colour)[3] === 0 ? background(element.parentElement) : colour;
  };

  // An image's inside cannot be measured, so each plot is replaced by its SVG at the same size.
  for (const image of document.querySelectorAll('img[src^="data:image/svg"]')) {
    const bytes = Uint8Array.from(atob(image.src.split(",")[1]), (each) => each.charCodeAt(0));
    const svg = new DOMParser()
      .parseFromString(new TextDecoder().decode(bytes), "image/svg+xml").documentElement;
    svg.setAttribute("width", image.width);
    svg.setAttribute("height", image.height);
    image.replaceWith(svg);
  }

  const found = [];
  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    const element = walker.currentNode.parentElement;
    const text = walker.currentNode.data.trim();
    if (!text || !element.getClientRects().length) continue;
    const [style, plot] = [getComputedStyle(element), element.closest("svg")];
    const box = element.getBoundingClientRect();
    const frame = (plot ?? element.closest(".table") ?? document.body).getBoundingClientRect();
    const scale = plot ? frame.width / plot.viewBox.baseVal.width : 1;
    found.push({
      text,
      size: parseFloat(style.fontSize) * scale,
      contrast: plot
        ? contrast(style.fill, getComputedStyle(plot.querySelector("g path")).fill)
        : contrast(style.color, background(element)),
      isCut: box.left < frame.left - 2 || box.right > frame.right + 2,
    });
  }
  return found;
}
