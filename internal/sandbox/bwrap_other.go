//go:build !linux

package sandbox

func checkBubblewrap(Options) error { return nil }

// confineCommands leaves commands to dsh's own sandbox, which cannot take these tools' processes.
func (*Sandbox) confineCommands(e *External, _ string) error {
	e.Withheld = append(e.Withheld, "grep", "glob", "workflow")
	return nil
}
