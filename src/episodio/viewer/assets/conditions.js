// The language of --where, as options/conditions.py has it. A report cannot call Python, so tests hold the two equal.

class BadCondition extends Error {}

/** `holds(episode)` is the answer, where `columns` maps each name to its type and its values by episode. */
class Condition {
  static TOKEN =
    /('[^']*'|"[^"]*")|`([^`]+)`|([\p{L}_][\p{L}\p{N}_]*(?:[./][\p{L}\p{N}_]+)*)|((?:\d[\d_]*\.?\d*|\.\d+)(?:e[-+]?\d+)?)|([<>!=]=|&&|\|\||\S)|\s+/iuy;
  static SYMBOLS = { "=": "==", "&&": "and", "||": "or" };
  static ENDINGS = ["terminated", "truncated", "unknown"];
  static BRACKETS = { "(": ")", "[": "]", "{": "}" };
  static ARITHMETIC = {
    "+": (a, b) => a + b,
    "-": (a, b) => a - b,
    "*": (a, b) => a * b,
    "/": (a, b) => (b ? a / b : NaN),
    "%": (a, b) => (a % b && a < 0 !== b < 0 ? (a % b) + b : a % b),
  };
  static COMPARISONS = {
    "==": (a, b) => a === b,
    "!=": (a, b) => a !== b,
    "<": (a, b) => a < b,
    "<=": (a, b) => a <= b,
    ">": (a, b) => a > b,
    ">=": (a, b) => a >= b,
    in: (item, whole) => (Array.isArray(whole) ? whole.indexOf(item) >= 0 : whole.includes(item)),
    "not in": (item, whole) => !Condition.COMPARISONS.in(item, whole),
  };

  constructor(text, columns) {
    Object.assign(this, { columns, tokens: [], at: 0 });
    for (let at = 0; at < text.length;) at += this.#addToken(text, at);
    const whole = this.#either();
    if (this.at < this.tokens.length) throw this.#unexpected();
    this.holds = this.#truth(whole);
  }

  /** Gives its length. */
  #addToken(text, at) {
    Condition.TOKEN.lastIndex = at;
    let [spelled, quoted, name, run, digits, symbol] = Condition.TOKEN.exec(text);
    if (run) {
      // The longest known name that a run such as length/2 begins with.
      const starts = [...run.matchAll(/[./]|$/g)].map(({ index }) => run.slice(0, index)).reverse();
      spelled = name = starts.find((start) => this.columns.has(start) || /^return$/i.test(start)) ?? run;
      if (/^return$/i.test(name)) name = "return";
    }
    const constant = (type, value) => ({ spelled, term: { type, spelled, constant: value, value: () => value } });
    if (quoted) this.tokens.push(constant("text", quoted.slice(1, -1)));
    else if (digits) this.tokens.push(constant("number", Number(digits.replaceAll("_", ""))));
    else if (/^(true|false)$/i.test(spelled)) this.tokens.push(constant("condition", Number(/^t/i.test(spelled))));
    else if (/^(and|or|not|in)$/i.test(spelled)) this.tokens.push({ spelled, symbol: spelled.toLowerCase() });
    else if (name) this.tokens.push({ spelled, name });
    else if (symbol) this.tokens.push({ spelled, symbol: Condition.SYMBOLS[symbol] ?? symbol });
    return spelled.length;
  }

  #take(...symbols) {
    const symbol = this.tokens[this.at]?.symbol;
    return symbols.includes(symbol) && ++this.at && symbol;
  }

  #unexpected() {
    const { spelled } = this.tokens[this.at] ?? {};
    if (/^['"]$/.test(spelled)) return new BadCondition("a quote is not closed");
    return new BadCondition(spelled ? `${spelled} is out of place` : "it ends too soon");
  }

  /** Of the tokens from `start` to here. */
  #term(start, type, value) {
    const spelled = this.tokens.slice(start, this.at).map((token) => token.spelled);
    return { type, value, spelled: spelled.join(" ") };
  }

  #require(term, wanted) {
    const named = (type) => (type === "text" ? type : `a ${type}`);
    if (term.type === wanted) return term.value;
    throw new BadCondition(`${term.spelled} is ${named(term.type)}, where ${named(wanted)} is needed`);
  }

  /** A number such as success is true unless it is 0 or missing. A bare `length` is a slip. */
  #truth(term) {
    const isFlag = term.type === "number" && term.name && !["episode", "length", "return"].includes(term.name);
    const value = isFlag ? term.value : this.#require(term, "condition");
    return (episode) => Math.abs(value(episode)) > 0;
  }

  #joined(word, combine, next) {
    const [start, terms] = [this.at, [next()]];
    while (this.#take(word)) terms.push(next());
    if (terms.length === 1) return terms[0];
    const parts = terms.map((term) => this.#truth(term));
    return this.#term(start, "condition", (episode) => Number(parts[combine]((part) => part(episode))));
  }

  #either() {
    return this.#joined("or", "some", () => this.#joined("and", "every", () => this.#negation()));
  }

  #negation() {
    const start = this.at;
    if (!this.#take("not")) return this.#comparison();
    const negated = this.#truth(this.#negation());
    return this.#term(start, "condition", (episode) => Number(!negated(episode)));
  }

  #comparison() {
    const [start, links] = [this.at, []];
    let left = this.#sum();
    for (let kind; (kind = this.#take("==", "!=", "<", "<=", ">", ">=", "in", "not"));) {
      if (kind === "not" && !this.#take("in")) throw this.#unexpected();
      const right = this.#sum();
      links.push(this.#link(left, kind === "not" ? "not in" : kind, right));
      left = right;
    }
    if (!links.length) return left;
    return this.#term(start, "condition", (episode) => Number(links.every((link) => link(episode))));
  }

  #link(left, kind, right) {
    const isWithin = kind.endsWith("in");
    const others = isWithin && right.items ? right.items : [right];
    if (left.items) this.#require(left, "number");
    if (isWithin && !right.items) this.#require(left, "text");
    for (const other of others) {
      // True and false compare with 1 and 0, since datasets store them either way.
      const isPlain = (other.name || "constant" in other) && ![other.type, left.type].includes("text");
      if (!isPlain) this.#require(other, left.type);
    }
    const compared = isWithin && !right.items ? [] : [left, ...others];
    for (const { constant } of compared.some(({ name }) => name === "ending") ? compared : []) {
      if (constant === undefined || Condition.ENDINGS.includes(constant)) continue;
      throw new BadCondition(`there is no ending '${constant}'. Choose from: ${Condition.ENDINGS.join(", ")}`);
    }
    return (episode) => {
      const [a, b] = [left.value(episode), right.value(episode)];
      return a === null || b === null ? kind === "!=" || kind === "not in" : Condition.COMPARISONS[kind](a, b);
    };
  }

  #arithmetic(symbols, next) {
    const start = this.at;
    let term = next();
    for (let symbol; (symbol = this.#take(...symbols));) {
      const [left, right] = [term, next()].map((side) => this.#require(side, "number"));
      const operate = Condition.ARITHMETIC[symbol];
      term = this.#term(start, "number", (episode) => operate(left(episode), right(episode)));
    }
    return term;
  }

  #sum() {
    return this.#arithmetic("+-", () => this.#arithmetic("*/%", () => this.#signed()));
  }

  #signed() {
    const [start, sign] = [this.at, this.#take("+", "-")];
    if (!sign) return this.#atom();
    const size = this.#require(this.#signed(), "number");
    return this.#term(start, "number", (episode) => (sign === "-" ? -size(episode) : size(episode)));
  }

  #atom() {
    const { term, name, symbol } = this.tokens[this.at] ?? {};
    if (!(term || name || Condition.BRACKETS[symbol])) throw this.#unexpected();
    this.at++;
    return term ?? (name ? this.#column(name) : this.#bracketed(symbol));
  }

  #bracketed(opening) {
    const [start, closing, items] = [this.at - 1, Condition.BRACKETS[opening], []];
    let hasComma = true;
    while (!this.#take(closing)) {
      if (!hasComma) throw this.#unexpected();
      items.push(this.#either());
      hasComma = this.#take(",");
    }
    if (opening === "(" && !hasComma && items.length === 1) return items[0];
    return { ...this.#term(start, "list", (episode) => items.map((item) => item.value(episode))), items };
  }

  #column(name) {
    if (!this.columns.has(name)) {
      const known = [...this.columns.keys()].join(", ");
      throw new BadCondition(`there is no column ${name}. Text needs quotes: '${name}'. The columns are: ${known}`);
    }
    const { type, values } = this.columns.get(name);
    const value = type === "text" ? (episode) => values[episode] : (episode) => values[episode] ?? NaN;
    return { type, name, value, spelled: name };
  }
}
