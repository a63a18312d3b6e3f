package pgtest

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
)

// debianServers matches Debian's servers, which are not on PATH.
var debianServers = "/usr/lib/postgresql/[1-9][0-9]/bin/postgres"

// findPostgres returns the folder with postgres and initdb, or "".
func findPostgres() string {
	servers, _ := filepath.Glob(debianServers)
	for _, name := range slices.Backward(append(servers, "postgres")) {
		path, err := exec.LookPath(name)
		if err == nil {
			path, err = filepath.EvalSymlinks(path)
		}
		if err == nil {
			_, err = exec.LookPath(filepath.Join(filepath.Dir(path), "initdb"))
		}
		if err == nil {
			return filepath.Dir(path)
		}
	}
	return ""
}

// othersCanEnter reports whether every user can reach dir.
func othersCanEnter(dir string) bool {
	info, err := os.Stat(dir)
	parent := filepath.Dir(dir)
	return err == nil && info.Mode()&0o001 != 0 && (parent == dir || othersCanEnter(parent))
}

// copyInstallation copies the installation that has bin, and returns the copy's bin.
// That works since Postgres finds its other files relative to its programs.
func copyInstallation(to, bin string) (string, error) {
	from := os.DirFS(filepath.Dir(bin))
	for _, name := range []string{filepath.Base(bin), "lib", "share"} {
		folder, err := fs.Sub(from, name)
		if err == nil {
			err = os.CopyFS(filepath.Join(to, name), folder)
		}
		if err != nil {
			return "", err
		}
	}
	return filepath.Join(to, filepath.Base(bin)), nil
}
