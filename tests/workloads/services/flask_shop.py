"""A shop for gunicorn: pages from templates, orders as JSON, and a search."""

import difflib
from collections.abc import Callable
from dataclasses import asdict, dataclass
from decimal import Decimal
from functools import wraps
from typing import Any

from flask import Blueprint, Flask, Response, abort, g, jsonify, render_template, request
from werkzeug.middleware.proxy_fix import ProxyFix

PAGE_SIZE = 40
MATERIALS = ("steel", "oak", "copper", "rubber", "glass")
THINGS = ("hammer", "rake", "kettle", "ladder", "bucket", "lantern", "saw")


@dataclass
class Product:
    number: int
    name: str
    category: str
    cents: int
    tags: list[str]


PRODUCTS = [Product(n, f"{MATERIALS[n % 5]} {THINGS[n % 7]} <{n}>", ("tools", "garden")[n % 2],
                    199 + n * 7919 % 9000, [MATERIALS[n % 3], THINGS[n % 4]]) for n in range(400)]
app = Flask(__name__)
api = Blueprint("api", __name__, url_prefix="/api")


@app.before_request
def identify() -> None:
    g.customer = request.cookies.get("customer")


@app.after_request
def tag(response: Response) -> Response:
    response.add_etag()
    response.cache_control.private = True
    return response


@app.template_filter()
def money(cents: int) -> str:
    return f"{Decimal(cents) / 100:,.2f} €"


def for_customers(view: Callable[..., Response]) -> Callable[..., Response]:
    @wraps(view)
    def checked(**arguments: Any) -> Response:
        return view(**arguments) if g.customer else abort(403)

    return checked


@app.get("/products/<category>")
def products(category: str) -> str:
    chosen = sorted((product for product in PRODUCTS if product.category == category), key=lambda one: one.cents)
    start = PAGE_SIZE * request.args.get("page", 0, int)
    return render_template("products.html", title=category, products=chosen[start:start + PAGE_SIZE])


@app.get("/search")
def search() -> str:
    names = difflib.get_close_matches(request.args["q"], [product.name for product in PRODUCTS[:100]], 10)
    return render_template("products.html", title="found", products=[one for one in PRODUCTS if one.name in names])


@api.get("/orders/<int:number>")
@for_customers
def order(number: int) -> Response:
    chosen = PRODUCTS[number::5]
    lines = [asdict(product) | {"price": money(product.cents)} for product in chosen]
    return jsonify(customer=g.customer, lines=lines, total=money(sum(one.cents for one in chosen)))


app.register_blueprint(api)
application = ProxyFix(app)
