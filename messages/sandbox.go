package messages

// A Sandbox widens or narrows what a session's commands and file tools may do.
//
// With the zero value they write only to the working directory, and to a private
// home and temporary folder. They read those, the system's programs, libraries and
// configuration, and the toolchains on PATH. They get a short list of variables,
// reach no network, and signal no process outside the session.
type Sandbox struct {
	// ReadOnly forbids writing to the working directory.
	ReadOnly bool `json:"readOnly,omitempty"`
	// Network allows the host's network, its loopback included.
	Network bool `json:"network,omitempty"`
	// AllowHosts are the only hosts that commands reach, through an HTTP proxy: "example.com", "*.example.com" or an
	// address, with a port or else on 80 and 443. A name that leads to a private address needs that address listed too.
	AllowHosts []string `json:"allowHosts,omitempty"`
	// PackageCaches shows the user's caches of Go modules, and of Maven, Cargo, npm and pip. They are never changed.
	PackageCaches bool `json:"packageCaches,omitempty"`
	// ReadPaths and WritePaths are further files and folders that may be read, or read and written.
	ReadPaths  []string `json:"readPaths,omitempty"`
	WritePaths []string `json:"writePaths,omitempty"`
	// Env holds further variables: "NAME=value", or "NAME" for the host's value.
	Env []string `json:"env,omitempty"`

	// The limits are for all of a session's commands together. In an agent's own Sandbox, zero means the Config's.

	// MaxMemory is in bytes. Zero means half of the machine's memory, or of the container's.
	MaxMemory int64 `json:"maxMemory,omitempty"`
	// MaxProcesses counts threads too. Zero means 128 for each core and at least 1,024, but at most half of the container's.
	MaxProcesses int `json:"maxProcesses,omitempty"`
	// MaxTemp bounds the bytes in the session's home and temporary folder. Zero means 10 GiB.
	MaxTemp int64 `json:"maxTemp,omitempty"`
}
