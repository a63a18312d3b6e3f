// A dsh plugin that loads every native addon in dsh's executable, which makes dsh copy it to disk, and then exits.
import { readdirSync, statSync } from 'node:fs'
import { dirname, join } from 'node:path'

/** @param {string} dir */
function loadAddons(dir) {
  for (const name of readdirSync(dir)) {
    const path = join(dir, name)
    if (statSync(path).isDirectory()) loadAddons(path)
    else if (name.endsWith('.node')) load(path)
  }
}

/** @param {string} path */
function load(path) {
  try {
    process.dlopen({ exports: {} }, path)
  } catch (error) {
    // Some addons are built for other systems. Any other error, such as a full disk, left the copy unfinished.
    if (/** @type {NodeJS.ErrnoException} */ (error).syscall) throw error
  }
}

export function apply() {
  try {
    loadAddons(dirname(String(process.argv[1])))
  } catch (error) {
    console.error(String(error)) // dsh would only warn, and go on
    process.exit(1)
  }
  process.stdout.write('copied')
  process.exit(0)
}
