// A shop for Node.js: middleware, a router, pages from templates, orders as JSON, and a search.
// Usage: [SCALE=N] node shop.js PORT
'use strict';
const crypto = require('node:crypto');
const http = require('node:http');
const querystring = require('node:querystring');
const util = require('node:util');

const SCALE = Number(process.env.SCALE ?? 1);
const PAGE_SIZE = 100 * SCALE;
const MATERIALS = ['steel', 'oak', 'copper', 'rubber', 'glass'];
const THINGS = ['hammer', 'rake', 'kettle', 'ladder', 'bucket', 'lantern', 'saw'];
const PRODUCTS = Array.from({ length: 1000 * SCALE }, (_, n) => ({
  number: n,
  name: `${MATERIALS[n % 5]} ${THINGS[n % 7]} <${n}>`,
  category: n % 2 ? 'garden' : 'tools',
  cents: 199 + n * 7919 % 9000,
  tags: [MATERIALS[n % 3], THINGS[n % 4]],
}));

function escapeHtml(text) {
  return String(text).replace(/[&<>"]/g, function entity(character) { return `&#${character.charCodeAt(0)};`; });
}

function money(cents) {
  return util.format('%s €', (cents / 100).toFixed(2));
}

// A template is a tree of nodes, each of which renders itself.
class Field {
  constructor(name, filter = escapeHtml) { Object.assign(this, { name, filter }); }
  fill(scope) { return this.filter(scope[this.name]); }
}

class Element {
  constructor(tag, ...children) { Object.assign(this, { tag, children }); }
  fill(scope) { return `<${this.tag}>${fillAll(this.children, scope)}</${this.tag}>`; }
}

class Each {
  constructor(name, ...children) { Object.assign(this, { name, children }); }
  fill(scope) { return scope[this.name].map(function repeat(item) { return fillAll(this.children, item); }, this).join(''); }
}

function fillAll(nodes, scope) {
  let html = '';
  for (const node of nodes)
    html += node.fill(scope);
  return html;
}

const PAGE = new Element('html', new Element('title', new Field('title')), new Element('table',
  new Each('products', new Element('tr', new Element('td', new Field('name')), new Element('td', new Field('tags')),
    new Element('td', new Field('cents', money))))));

function distance(a, b) {
  let row = Array.from({ length: b.length + 1 }, function start(_, j) { return j; });
  for (let i = 0; i < a.length; i++) {
    const next = [i + 1];
    for (let j = 0; j < b.length; j++)
      next.push(Math.min(next[j] + 1, row[j + 1] + 1, row[j] + (a[i] === b[j] ? 0 : 1)));
    row = next;
  }
  return row[b.length];
}

function listProducts(context, category) {
  const chosen = PRODUCTS.filter(function belongs(product) { return product.category === category; });
  const start = PAGE_SIZE * Number(context.query.page);
  chosen.sort(function byPrice(a, b) { return a.cents - b.cents; });
  context.body = PAGE.fill({ title: category, products: chosen.slice(start, start + PAGE_SIZE) });
}

function search(context) {
  const ranked = PRODUCTS.slice(0, 100 * SCALE).map(function rank(product) {
    return { ...product, distance: distance(context.query.q, product.name) };
  });
  ranked.sort(function byDistance(a, b) { return a.distance - b.distance; });
  context.body = PAGE.fill({ title: 'found', products: ranked.slice(0, 10) });
}

function showOrder(context, number) {
  const stored = JSON.stringify(PRODUCTS.slice(Number(number), 200 * SCALE));
  const lines = JSON.parse(stored).map(function price(line) { return { ...line, price: money(line.cents) }; });
  context.body = { customer: context.cookies.customer, lines };
}

const ROUTES = [[/^\/products\/(\w+)$/, listProducts], [/^\/search$/, search], [/^\/api\/orders\/(\d+)$/, showOrder]];

const MIDDLEWARE = [
  async function respond(context, next) {
    await next();
    context.response.end(context.body);
  },
  async function tag(context, next) {
    await next();
    context.response.setHeader('ETag', crypto.createHash('sha1').update(context.body).digest('base64'));
  },
  async function serialize(context, next) {
    await next();
    const isText = typeof context.body === 'string';
    context.response.setHeader('Content-Type', isText ? 'text/html' : 'application/json');
    context.body = Buffer.from(isText ? context.body : JSON.stringify(context.body));
  },
  function readCookies(context, next) {
    context.cookies = querystring.parse(context.request.headers.cookie, '; ');
    return next();
  },
  function readUrl(context, next) {
    context.url = new URL(context.request.url, 'http://shop.invalid');
    context.query = Object.fromEntries(context.url.searchParams);
    return next();
  },
  function route(context) {
    for (const [pattern, handler] of ROUTES) {
      const match = pattern.exec(context.url.pathname);
      if (match)
        return handler(context, ...match.slice(1));
    }
    context.response.statusCode = 404;
  },
];

function dispatch(context, index) {
  return MIDDLEWARE[index](context, function proceed() { return dispatch(context, index + 1); });
}

http.createServer(function serve(request, response) {
  dispatch({ request, response, body: '' }, 0);
}).listen(Number(process.argv[2]), '127.0.0.1');

// Only an orderly exit writes the profile of --cpu-prof.
process.on('SIGTERM', () => process.exit());
