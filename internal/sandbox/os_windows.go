package sandbox

import "os"

func signalName(*os.ProcessState) string { return "" }

// DescriptorLimit returns how many files this process may have open.
func DescriptorLimit() int { return 1 << 20 }
