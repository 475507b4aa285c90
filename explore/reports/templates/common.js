"use strict";
// What the pages share. Users' text only ever goes into a page as text nodes.

const byId = (id) => document.getElementById(id);
const letterOf = (at) => String.fromCharCode(97 + at);

function unpack(holder) {
  const binary = atob(holder.textContent), bytes = new Uint8Array(binary.length);
  for (let at = 0; at < binary.length; at++) bytes[at] = binary.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}
