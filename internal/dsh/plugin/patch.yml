# Troupe's patch of a dsh profile. It comes after the user's, so they cannot undo it.

# The plugin takes the place of these.
- {id: sdk-jsonrpc-server, disabled: true}
- {id: llm-deepseek, disabled: true}

# These send the provider the raw log, the list of packages, and telemetry.
- {id: session-log-deepseek, disabled: true}
- {id: plugin-package-inventory-deepseek, disabled: true}
- {id: session-telemetry-otel, disabled: true}

# This keeps an entry for every session there ever was, in memory and on disk.
- {id: session-projection-cache, disabled: true}

# sdk-minimal does not compress its logs, and one such log in a home stops sdk from using any.
- {id: sessions, config: {root: !!js "dshHomePath('sessions')"}}

# These get one service each from the plugin: logs that skip one-shot sessions, and the run's token as the key.
- {id: agent-loop, isolate: {sessionPersistence: troupe}}
- {id: web-search-deepseek, isolate: {credentials: troupe}}

# confine.mjs takes the place of these, and no session may choose a wider mode.
# The profiles name the file system's row differently.
- {id: fs-sandbox, disabled: true}
- {id: filesystem, disabled: true}
- {id: subprocess, disabled: true}
- {id: spill-local, disabled: true}
- {id: sandbox-policy, disabled: true}
- {id: permission, disabled: true}

- insert:
    - id: troupe
      name: ./plugin.mjs
      inject: [sdkAppStartup, loader]
      isolate: {sessionPersistence: troupe, credentials: troupe}
