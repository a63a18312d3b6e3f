// The speed-ups that depend on how the pinned packages work inside. None changes a result, or drops a stack trace.
// The runtime does not start if a new pin changes a line that is edited here.
import { registerHooks } from 'node:module';

const AGENT_LISTENER = 'Symbol.for("troupe.agentListener")';

/** @type {Record<string, [from: string, to: string][]>} By package. In `to`, $& stands for `from`. */
const EDITS = {
  'cordis': [
    // Each use of a service made the Error that it might throw, with its stack trace. Make it on failure.
    ['/* @__PURE__ */ new Error(`cannot get property "${prop}" without inject`)', '{ message: `cannot get property "${prop}" without inject` }'],
    ['enhanceError(e) : e', 'enhanceError(new Error(e.message)) : e'],
    // Skip two of its own events while nobody listens for them.
    ['ctx.events.waterfall("internal/get", ', '(target.events._hooks["internal/get"] ? ctx.events : { waterfall: (...args) => args.at(-1)() }).waterfall("internal/get", '],
    ['this.emit("internal/dispatch"', 'this._hooks["internal/dispatch"] && $&'],
    // Each listener is a proxy, and those are slow to bind.
    ['hook.callback.bind(thisArg)', '(...args) => Reflect.apply(hook.callback, thisArg, args)'],
  ],
  'dsh-agent-loop': [
    // Each agent listened for its session's events, so each event was offered to every agent. The session calls it instead.
    ['ctx.on("session/event", ', `session[${AGENT_LISTENER}] = (`],
  ],
  'dsh-llm': [
    // Each model call walked the whole history, to freeze it again. Trust an object that is frozen already.
    ['if (seen.has(node)) continue;', 'if (Object.isFrozen(node)) continue;'],
    ['seen.add(node);', ''],
  ],
  'dsh-session': [
    ['this.log.push(event);', `if (this[${AGENT_LISTENER}]) callbacks?.push(this[${AGENT_LISTENER}]); $&`],
    // Every event is checked and copied. Take the usual cases first.
    ['function hasPlainObjectPrototype(value) {', '$& if (Object.getPrototypeOf(value) === Object.prototype) return true;'],
    ['function hasPlainArrayPrototype(value) {', '$& if (Object.getPrototypeOf(value) === Array.prototype) return true;'],
    ['else Object.defineProperty(destination.target', 'else if (destination.key !== "__proto__") destination.target[destination.key] = item; $&'],
  ],
  'dsh-token-meter': [
    // It copied the whole log at each event. Without this it catches up when it is asked.
    ['if (this.states.has(session)) this._sync(session);', ''],
    // It replaces its state and never changes it, so a measurement can share it.
    ['deepFreeze(structuredClone({', 'deepFreeze(({'],
  ],
};

/** Imports those packages, with their edits. Nothing may have imported them before. */
export async function importEdited() {
  const unedited = new Map(Object.entries(EDITS).map(([name, edits]) => [import.meta.resolve(`@deepseek-ai/${name}`), edits]));
  const hooks = registerHooks({
    load(url, context, next) {
      const [loaded, edits] = [next(url, context), unedited.get(url)];
      if (!edits) return loaded;
      let source = String(loaded.source);
      for (const [from, to] of edits) {
        if (!source.includes(from)) throw new Error(`${url} is not the pinned version: it lacks ${from}`);
        source = source.replaceAll(from, to);
      }
      unedited.delete(url);
      return { ...loaded, source };
    },
  });
  await Promise.all([...unedited.keys()].map((url) => import(url)));
  hooks.deregister(); // on Node 22 a hook changes how CommonJS plugins load
  if (unedited.size > 0) throw new Error(`${[...unedited.keys()]} was imported before it could be edited`);
}
