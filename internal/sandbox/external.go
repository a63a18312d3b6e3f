package sandbox

// CheckExternal is [Check] for a runtime that runs its tools itself.
func CheckExternal(opts Options) error {
	if err := checkVariables(opts.Policy.Env); err != nil || opts.Unconfined {
		return err
	}
	_, _, err := policyPaths(opts, nil)
	return err
}

// external is a session's policy, as confine.mjs in package dsh reads it.
type external struct {
	WorkDir string   `json:"workDir"`
	Env     []string `json:"env"`
	Read    []string `json:"read"`
	Write   []string `json:"write"`
	Network bool     `json:"network"`
}

// External returns the session's policy for a runtime that runs its tools itself.
func (s *Sandbox) External() (any, error) {
	read, write, err := s.Paths()
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.prepare(); err != nil {
		return nil, err
	}
	env := environment(s.opts, s.access, s.folder)
	return external{WorkDir: s.access.workDir, Env: env, Read: read, Write: write, Network: s.opts.Policy.Network}, nil
}
