package sandbox

import "os"

func signalName(*os.ProcessState) string { return "" }

func descriptorLimit() int { return 1 << 20 }

// ours is always true, since each user has a temporary folder.
func ours(string) bool { return true }
