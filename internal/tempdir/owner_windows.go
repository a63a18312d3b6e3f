package tempdir

// ours is always true, since each user has a temporary folder.
func ours(string) bool { return true }
