package sandbox

import "os"

func signalName(*os.ProcessState) string { return "" }

func descriptorLimit() int { return 1 << 20 }
