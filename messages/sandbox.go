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
	// ReadPaths and WritePaths are further files and folders that may be read, or read and written.
	ReadPaths  []string `json:"readPaths,omitempty"`
	WritePaths []string `json:"writePaths,omitempty"`
	// Env holds further variables: "NAME=value", or "NAME" for the host's value.
	Env []string `json:"env,omitempty"`
}
