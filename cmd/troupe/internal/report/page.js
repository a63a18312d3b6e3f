// Draws the report from the JSON that report.go puts in the page. All text goes into text nodes, never into markup.

/**
 * @typedef {number | null | undefined} Figure
 * @typedef {{jobs: number, errors: number, checked: number, passed: number, scored: number, pass_rate: Figure,
 *   mean_score: Figure, tokens: number, cost: Figure, duration_ms: number}} Figures
 * @typedef {{tasks: number, mean: number, margin: Figure}} Difference
 * @typedef {{kind: string, title: string, text: string}} Section
 * @typedef {{id: string, outcome: string, tokens: number, duration_ms: number, cut?: boolean,
 *   sections?: Section[]}} PageJob
 * @typedef {Figures & {name: string, stderr: Figure, score_stderr: Figure, pass_at: Record<string, number>,
 *   models: Record<string, number>, tasks: (Figures & {id: string})[] | null, task_jobs: PageJob[][],
 *   pass_change: Difference | null, score_change: Difference | null}} PageResults
 * @typedef {Figures & {runs: PageJob[]}} Cell A task in one of the results.
 * @typedef {{id: string, cells: (Cell | undefined)[], change: number}} Task
 * @typedef {{title: string, first?: boolean, value: (task: Task) => Figure | string,
 *   draw: (task: Task) => Node | string}} Column
 */

const pageSize = 100; // rows of the table; drawing thousands at once is slow
const find = (/** @type {string} */ selector) => /** @type {HTMLElement} */ (document.querySelector(selector));
const filter = /** @type {HTMLInputElement} */ (find('#filter'));
const only = /** @type {HTMLSelectElement} */ (find('#only'));
const dialog = /** @type {HTMLDialogElement} */ (find('dialog'));

/** @type {PageResults[]} */
const all = JSON.parse(find('#data').textContent);
const priced = all.every((results) => results.cost != null);
const scored = all.some((results) => results.scored > 0);
const checked = all.some((results) => results.checked > 0);
const spentTitle = priced ? 'Cost per job' : 'Tokens per job';

/** @type {(tag: string, attributes?: Record<string, string | number>, ...children: (Node | string)[]) => Element} */
function el(tag, attributes = {}, ...children) {
  const inChart = ['g', 'path', 'circle', 'text'].includes(tag);
  const node = inChart ? document.createElementNS('http://www.w3.org/2000/svg', tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, String(value));
  node.append(...children);
  return node;
}

/** @type {(options: Intl.NumberFormatOptions, unit?: string) => (value: Figure) => string} */
function format(options, unit = '') {
  const formatter = new Intl.NumberFormat('en', options);
  return (value) => (value == null ? '–' : formatter.format(value) + unit);
}
const number = format({ maximumSignificantDigits: 3, maximumFractionDigits: 0, roundingPriority: 'morePrecision' });
const signed = format({ maximumSignificantDigits: 3, signDisplay: 'exceptZero' });
const percent = format({ style: 'percent', maximumFractionDigits: 1 });
const signedPercent = format({ style: 'percent', maximumFractionDigits: 1, signDisplay: 'exceptZero' });
const seconds = format({ maximumFractionDigits: 1 }, ' s');
const spent = (/** @type {Figures} */ f) => (priced ? (f.cost ?? 0) : f.tokens) / (f.jobs || 1);
const tone = (/** @type {number} */ change) => (change > 0 ? 'good' : change < 0 ? 'bad' : 'quiet');
const series = (/** @type {number} */ index) => `series${index % 4}`;
const byID = new Intl.Collator('en', { numeric: true }).compare;

/** @type {(mean: Figure, stderr: Figure, show: typeof number) => string} */
const withError = (mean, stderr, show) =>
  (mean == null ? '' : show(mean) + (stderr == null ? '' : ` ± ${show(stderr)}`));

/** @type {(d: Difference | null, show: typeof number) => Node | string} */
function difference(d, show) {
  if (!d) return '';
  const interval = d.margin == null ? 'no interval' : `95%: ${show(d.mean - d.margin)} to ${show(d.mean + d.margin)}`;
  const clear = Math.abs(d.mean) > (d.margin ?? Infinity);
  return el('span', {}, el('b', { class: clear ? tone(d.mean) : '' }, show(d.mean)),
    el('span', { class: 'quiet' }, `\n${interval}\npaired over ${number(d.tasks)} task${d.tasks === 1 ? '' : 's'}`));
}

function drawSummary() {
  const mostK = Math.min(...all.map((r) => Object.keys(r.pass_at).length));
  /** @typedef {[string, (r: PageResults) => Node | string]} Line */
  /** @type {Line[]} */
  const lines = [
    ['Model', (r) => Object.keys(r.models).join(', ')],
    ['Jobs', (r) => `${number(r.jobs)}, of ${number(r.tasks?.length ?? 0)} tasks`],
    ['Errors', (r) => number(r.errors)],
    ['Pass rate ± standard error', (r) => r.checked ? el('b', {}, withError(r.pass_rate, r.stderr, percent)) : ''],
    ['Change in pass rate', (r) => difference(r.pass_change, signedPercent)],
    ...[...new Set([2, 5, 10, mostK])].filter((k) => k > 1 && k <= mostK)
      .map((k) => /** @type {Line} */ ([`pass@${k}`, (r) => percent(r.pass_at[k])])),
    ['Mean score ± standard error', (r) => withError(r.mean_score, r.score_stderr, number) +
      (r.scored && r.scored < r.jobs ? `, of ${number(r.scored)} jobs` : '')],
    ['Change in score', (r) => difference(r.score_change, signed)],
    ['Tokens', (r) => number(r.tokens)],
    ['Cost', (r) => (r.cost == null ? '' : number(r.cost))],
  ];
  const names = all.map((r, i) => el('th', { class: series(i) }, r.name));
  find('#summary').append(el('thead', {}, el('tr', {}, el('td'), ...names)), el('tbody', {}, ...lines
    .filter(([, draw]) => all.some(draw))
    .map(([title, draw]) => el('tr', {}, el('th', {}, title), ...all.map((r) => el('td', {}, draw(r)))))));
}

// Each of the results is a point, with a bar of one standard error. A single one also gets a dot for each task.
function drawChart() {
  find('#plot').hidden = !checked;
  const dots = all.length === 1 ? (all[0].tasks ?? []).filter((task) => task.checked) : [];
  const most = [...all, ...dots].reduce((max, f) => Math.max(max, spent(f)), 0) * 1.1 || 1;
  const power = 10 ** Math.floor(Math.log10(most / 4));
  const step = power * ([1, 2, 2.5, 5].find((n) => n * power * 4 >= most) ?? 10);
  const x = (/** @type {number} */ cost) => 40 + (cost / step) * 95;
  const y = (/** @type {number} */ rate) => 210 - Math.min(Math.max(rate, 0), 1) * 200;
  const chart = find('#chart');
  chart.ariaLabel = all.map((r) => `${r.name}: ${percent(r.pass_rate)} at ${number(spent(r))} per job`).join('; ');
  for (let i = 0; i <= 4; i++) {
    chart.append(el('g', { class: 'quiet' },
      el('path', { class: 'grid', d: `M40 ${y(i / 4)}H420` }),
      el('text', { x: 34, y: y(i / 4) + 4, 'text-anchor': 'end' }, percent(i / 4)),
      el('text', { x: x(i * step), y: 226, 'text-anchor': 'middle' }, number(i * step))));
  }
  chart.append(el('text', { class: 'quiet', x: 230, y: 244, 'text-anchor': 'middle' }, spentTitle),
    el('path', { class: 'dots quiet', d: dots.map((t) => `M${x(spent(t))} ${y(t.pass_rate ?? 0)}h0`).join('') }));
  /** @type {number[]} */
  const labelHeights = [];
  all.forEach((r, i) => {
    if (r.pass_rate == null) return;
    const [cx, cy, error] = [x(spent(r)), y(r.pass_rate), r.stderr ?? 0];
    let height = cy + 4;
    while (labelHeights.some((other) => Math.abs(other - height) < 12)) height += 12;
    labelHeights.push(height);
    chart.append(el('g', { class: series(i) },
      el('path', { d: `M${cx} ${y(r.pass_rate - error)}V${y(r.pass_rate + error)}` }), el('circle', { cx, cy, r: 5 }),
      el('text', { x: cx + (cx > 230 ? -9 : 9), y: height, 'text-anchor': cx > 230 ? 'end' : 'start' }, r.name)));
  });
}

/** @type {(task: Task, index: number, figure: 'pass_rate' | 'mean_score') => Figure} */
function change(task, index, figure) {
  const [was, now] = [task.cells[0]?.[figure], task.cells[index]?.[figure]];
  return was == null || now == null ? null : Number((now - was).toFixed(12)); // without floating-point noise
}

// Returns the tasks of all results: first those whose pass rate changed most, then those whose score changed.
function joinTasks() {
  /** @type {Map<string, Task>} */
  const joined = new Map();
  all.forEach((r, i) => r.tasks?.forEach((figures, t) => {
    const task = joined.get(figures.id) ?? { id: figures.id, cells: [], change: 0 };
    task.cells[i] = { ...figures, runs: r.task_jobs[t] };
    const scoreChanged = change(task, i, 'mean_score') ? Number.EPSILON : 0;
    task.change = Math.max(task.change, Math.abs(change(task, i, 'pass_rate') ?? 0), scoreChanged);
    joined.set(task.id, task);
  }));
  return [...joined.values()].sort((a, b) => b.change - a.change || byID(a.id, b.id));
}

/** @type {(results: PageResults, index: number) => Column[]} */
function columnsOf(results, i) {
  /** @type {(title: string, value: (c: Cell) => Figure, show: typeof number) => Column} */
  const column = (title, value, show) => {
    const of = (/** @type {Task} */ task) => task.cells[i] && value(task.cells[i]);
    return { title, value: of, draw: (task) => show(of(task)) };
  };
  const good = (/** @type {Cell} */ c) => (results.checked ? c.passed : c.jobs - c.errors);
  /** @type {Column[]} */
  const columns = [{
    ...column(results.checked ? 'Passed' : 'Succeeded', (c) => good(c) / c.jobs, percent),
    first: true,
    draw({ cells: { [i]: c } }) {
      if (!c) return '–';
      const errors = c.errors ? `${c.errors} error${c.errors > 1 ? 's' : ''} · ` : '';
      return el('span', {}, el('span', { class: 'quiet' }, errors),
        el('b', { class: good(c) === c.jobs ? 'good' : good(c) ? 'warn' : 'bad' }, `${good(c)}/${c.jobs}`));
    },
  }];
  if (i > 0 && checked) {
    const value = (/** @type {Task} */ task) => change(task, i, 'pass_rate');
    const draw = (/** @type {Task} */ task) =>
      el('span', { class: tone(value(task) ?? 0) }, signedPercent(value(task)));
    columns.push({ title: 'Change', value, draw });
  }
  if (scored) columns.push(column('Score', (c) => c.mean_score, number));
  return [...columns, column(spentTitle, spent, number), column('Time', (c) => c.duration_ms / c.jobs / 1e3, seconds)];
}

const tasks = joinTasks();
const groups = all.map(columnsOf);
/** @type {Column[]} */
const columns = [{ title: 'Task', value: (task) => task.id, draw: taskLink }, ...groups.flat()];
let [listed, shown, sortedBy, descending, opened] = [tasks, pageSize, -1, false, -1];

/** @param {Task} task */
function taskLink(task) {
  const link = el('a', { href: `#${encodeURIComponent(task.id)}` }, task.id);
  link.addEventListener('click', (event) => {
    event.preventDefault();
    openTask(listed.indexOf(task));
  });
  return link;
}

function drawHeadings() {
  const headings = columns.map((column, index) => {
    const heading = el('th', { class: column.first ? 'first' : '' }, el('button', {}, column.title));
    heading.addEventListener('click', () => {
      [sortedBy, descending] = [index, sortedBy === index && !descending];
      for (const other of headings) other.ariaSort = null;
      heading.ariaSort = descending ? 'descending' : 'ascending';
      listTasks();
    });
    return heading;
  });
  const names = all.map((r, i) => el('th', { colspan: groups[i].length, class: `first ${series(i)}` }, r.name));
  if (all.length > 1) find('#tasks thead').append(el('tr', {}, el('td'), ...names));
  else find('[value=changed]').remove();
  find('#tasks thead').append(el('tr', {}, ...headings));
}

function listTasks() {
  /** @type {Record<string, (task: Task) => boolean>} */
  const tests = {
    '': () => true,
    changed: (task) => task.change > 0,
    failed: (task) => task.cells.some((c) => c && (c.errors || c.passed < c.checked)),
    errors: (task) => task.cells.some((c) => c?.errors),
  };
  const wanted = filter.value.trim().toLowerCase();
  listed = tasks.filter((task) => task.id.toLowerCase().includes(wanted) && tests[only.value](task));
  if (sortedBy >= 0) {
    listed.sort((first, second) => {
      const [a, b] = [first, second].map(columns[sortedBy].value);
      if (a == null || b == null) return Number(a == null) - Number(b == null); // missing figures always come last
      return (typeof a === 'string' ? byID(a, String(b)) : a - Number(b)) * (descending ? -1 : 1);
    });
  }
  drawRows(pageSize);
}

/** @param {number} count */
function drawRows(count) {
  shown = Math.min(count, listed.length);
  find('#tasks tbody').replaceChildren(...listed.slice(0, shown).map((task) =>
    el('tr', {}, ...columns.map((column) => el('td', { class: column.first ? 'first' : '' }, column.draw(task))))));
  const order = all.length > 1 && sortedBy < 0 ? ', with the changed ones first' : '';
  find('#count').textContent = `${number(shown)} of ${number(listed.length)} tasks${order}`;
  find('#more').hidden = shown === listed.length;
}

/** @param {number} index */
function focusRow(index) {
  if (index >= shown) drawRows(index + pageSize);
  /** @type {HTMLElement | undefined} */ (document.querySelectorAll('#tasks tbody a')[index])?.focus();
}

/** @param {Section} section */
function drawSection({ kind, title, text }) {
  if (!text) return el('p', { class: kind }, title);
  const body = el('pre', {}, kind === 'patch' ? '' : text);
  for (const line of kind === 'patch' ? text.split(/^/m) : []) {
    const colour = /^(diff |index |--- |\+\+\+ |@@)/.test(line) ? 'quiet' : { '+': 'good', '-': 'bad' }[line[0]];
    body.append(colour ? el('span', { class: colour }, line) : line);
  }
  const folded = kind === 'reasoning' || (kind.startsWith('tool_') && text.length > 1000);
  const heading = el('summary', {}, title, folded ? ` (${number(text.length)} characters)` : '');
  return el('details', { class: kind, ...(folded ? {} : { open: '' }) }, heading, body);
}

// Draws a task's jobs in one of the results: a button for each repeat, and the chosen one below.
/** @param {PageJob[]} runs */
function drawJobs(runs) {
  const jobs = runs.toSorted((a, b) => byID(a.id, b.id));
  const failed = (/** @type {PageJob} */ job) => job.outcome.startsWith('failed');
  const body = el('div');
  const buttons = jobs.map((job, i) => {
    const button = el('button', { class: failed(job) ? 'bad' : 'good' }, `${failed(job) ? '✗' : '✓'} ${job.id}`);
    button.addEventListener('click', () => choose(i));
    return button;
  });
  const choose = (/** @type {number} */ index) => {
    const job = jobs[index];
    buttons.forEach((button, i) => (button.ariaPressed = String(i === index)));
    const cut = job.cut ? ` Some text is cut to keep this page small: 'troupe show RESULTS ID' prints it all.` : '';
    const facts = `${job.outcome}, ${number(job.tokens)} tokens, ${seconds(job.duration_ms / 1e3)}.${cut}`;
    body.replaceChildren(el('p', { class: 'quiet' }, facts), ...(job.sections ?? []).map(drawSection));
  };
  choose(Math.max(jobs.findIndex(failed), 0));
  return el('div', {}, el('div', { class: 'bar' }, ...buttons), body);
}

/** @param {number} index */
function openTask(index) {
  const task = listed[index];
  if (!task) return;
  opened = index;
  find('#task').textContent = task.id;
  find('#jobs').replaceChildren(...all.map((r, i) => el('section', {},
    el('h3', { class: series(i) }, r.name), task.cells[i] ? drawJobs(task.cells[i].runs) : 'It has no such task.')));
  if (!dialog.open) dialog.showModal();
  dialog.scrollTop = 0;
}

filter.addEventListener('input', listTasks);
only.addEventListener('change', listTasks);
find('#more').addEventListener('click', () => focusRow(shown));
find('#previous').addEventListener('click', () => openTask(opened - 1));
find('#next').addEventListener('click', () => openTask(opened + 1));
find('#close').addEventListener('click', () => dialog.close());
dialog.addEventListener('close', () => focusRow(opened));
document.addEventListener('keydown', (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target === filter) return;
  const step = { j: 1, k: -1 }[event.key];
  if (step && dialog.open) {
    openTask(opened + step);
  } else if (step) {
    focusRow((document.activeElement?.closest('#tasks tbody tr')?.closest('tr')?.sectionRowIndex ?? -1) + step);
  } else if (event.key === '/') {
    event.preventDefault();
    filter.focus();
  }
});

drawSummary();
drawChart();
drawHeadings();
listTasks();
openTask(listed.findIndex((task) => `#${encodeURIComponent(task.id)}` === location.hash));
