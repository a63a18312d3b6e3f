package bundled

import (
	"crypto/sha256"
	"embed"
	"fmt"
	"iter"
	"runtime"
)

//go:embed runtime/*.js runtime/cordis.yml runtime/package.json runtime/package-lock.json runtime/.npmrc
var embedded embed.FS

// sources yields the name and content of each of the runtime's own files, in a fixed order.
func sources() iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		entries, _ := embedded.ReadDir("runtime") // reading embedded files cannot fail
		for _, entry := range entries {
			if entry.Name() == "eslint.config.js" { // an embed pattern cannot leave it out
				continue
			}
			content, _ := embedded.ReadFile("runtime/" + entry.Name())
			if !yield(entry.Name(), content) {
				return
			}
		}
	}
}

// fingerprint identifies this release's runtime on this platform, for which npm chooses native packages.
func fingerprint() string {
	hash := sha256.New()
	_, _ = fmt.Fprintln(hash, runtime.GOOS, runtime.GOARCH)
	for name, content := range sources() {
		_, _ = fmt.Fprintf(hash, "%s %d %s", name, len(content), content)
	}
	return fmt.Sprintf("%.8x", hash.Sum(nil))
}
