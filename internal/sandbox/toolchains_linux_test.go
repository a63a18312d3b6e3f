package sandbox_test

import (
	"cmp"
	"context"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/sandbox"
	"github.com/troupe/troupe/internal/userdir"
	"github.com/troupe/troupe/messages"
)

// mavenVariable names a folder with the project in testdata/maven, and in "repository" the plugin that it needs.
const mavenVariable = "SANDBOX_TEST_MAVEN"

// A project has one dependency, in a registry that the test serves.
type project struct {
	name string
	// user runs outside, in the project's folder. It fills $REGISTRY, which is served at $URL, and the user's cache.
	user string
	// build must print "passed". It needs the user's caches, if caches is set.
	build  string
	caches bool
}

var projects = []project{
	{name: "c", user: `echo 'int puts(const char *); int main() { puts("passed"); }' >main.c`, build: `make -s main && ./main`},
	{name: "git", user: repository, build: `git commit -q --allow-empty -m passed && git log -1 --format=%s`},
	{
		name:  "python",
		user:  `printf 'import tempfile, unittest\nclass T(unittest.TestCase):\n def test(self): tempfile.mkstemp()\n' >test_a.py`,
		build: `python3 -m venv --without-pip ~/env && ~/env/bin/python -m unittest && echo passed`,
	},
	{name: "java", user: `cp "$` + mavenVariable + `"/src/main/java/Main.java .`, build: `java Main.java`},
	{
		name: "go",
		user: `for name in Named secret; do
			module=example.test/$name@v1.0.0 to=$REGISTRY/example.test/${name/N/!n}/@v
			mkdir -p $module $to
			echo "module example.test/$name" | tee $module/go.mod >$to/v1.0.0.mod
			echo 'package p; const Word = "passed"' >$module/p.go
			echo '{"Version": "v1.0.0"}' >$to/v1.0.0.info
			python3 -c 'import sys, zipfile; z = zipfile.ZipFile(sys.argv[1], "w"); [z.write(f) for f in sys.argv[2:]]; z.close()' $to/v1.0.0.zip $module/*
		done
		rm -r example.test
		go env -w GOPROXY=$URL GOSUMDB=off GOFLAGS=-modcacherw
		go mod download example.test/secret@v1.0.0
		go mod init example.test/project
		echo 'package project; import ("testing"; p "example.test/Named"); func Test(t *testing.T) { t.Log(p.Word) }' >a_test.go
		go get example.test/Named@v1.0.0
		echo 'example.test/secret v1.0.0 h1:AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=' >>go.sum`,
		// Nothing of the standard library is compiled, and the module whose hash was guessed is not there.
		build: `go test -x -v ./... 2>log && ! grep -m1 -o 'compile .* -std' log && ! find ~/go | grep secret && ! cat $USERS_HOME/go/pkg/mod/*/secret*/p.go`,
	},
	{
		name: "node", caches: true,
		user: `mkdir package; echo '{"name": "word", "version": "1.0.0"}' >package/package.json; echo 'module.exports = "passed"' >package/index.js
		tar czf $REGISTRY/word.tgz package; rm -r package
		echo '{"name": "word", "versions": {"1.0.0": {"name": "word", "version": "1.0.0", "dist": {"tarball": "'$URL'/word.tgz"}}}}' >$REGISTRY/word
		printf 'registry=%s\nupdate-notifier=false\n' $URL >~/.npmrc
		echo '{"scripts": {"test": "node -p \"require(process.argv[1])\" word"}}' >package.json
		npm install --no-audit word@1.0.0; rm -r node_modules`,
		build: `npm ci --offline --no-audit && npm test`,
	},
	{
		name: "rust", caches: true,
		user: `mkdir -p word-1.0.0/src src ~/.cargo $REGISTRY/wo/rd
		printf '[package]\nname = "word"\nversion = "1.0.0"\n' >word-1.0.0/Cargo.toml; echo 'pub const WORD: &str = "passed";' >word-1.0.0/src/lib.rs
		tar czf $REGISTRY/word word-1.0.0; rm -r word-1.0.0
		echo '{"dl": "'$URL'/{crate}"}' >$REGISTRY/config.json
		echo '{"name": "word", "vers": "1.0.0", "deps": [], "features": {}, "cksum": "'$(sha256sum <$REGISTRY/word | cut -c-64)'"}' >$REGISTRY/wo/rd/word
		printf '[source.crates-io]\nreplace-with = "own"\n[source.own]\nregistry = "sparse+%s/"\n' $URL >~/.cargo/config.toml
		printf '[package]\nname = "main"\nversion = "1.0.0"\n[dependencies]\nword = "1"\n' >Cargo.toml
		echo 'extern crate word; #[test] fn a() { assert_eq!(word::WORD, "passed") }' >src/lib.rs
		cargo fetch`,
		build: `cargo test --offline --lib`,
	},
	{
		name: "maven", caches: true,
		user:  `cp -r "$` + mavenVariable + `"/{pom.xml,src} .; mkdir ~/.m2; cp -r "$` + mavenVariable + `"/repository ~/.m2`,
		build: `mvn -q -o compiler:compile && java -cp target/classes Main`,
	},
}

func needsToolchains(t *testing.T) {
	if os.Getenv("TROUPE_REAL") == "" || testing.Short() {
		t.Skip("set TROUPE_REAL to build with real toolchains")
	}
	if os.Getenv(mavenVariable) == "" {
		t.Setenv(mavenVariable, must.Get(filepath.Abs("../../.cache/maven"))) // which .ci/maven fills
	}
}

func TestRealToolchains(t *testing.T) {
	needsToolchains(t)
	rustup := cmp.Or(os.Getenv("RUSTUP_HOME"), os.Getenv("HOME")+"/.rustup")
	for _, p := range projects {
		t.Run(p.name, func(t *testing.T) {
			dir, home, registry := t.TempDir(), t.TempDir(), t.TempDir()
			server := httptest.NewServer(http.FileServer(http.Dir(registry)))
			defer server.Close()
			environ := []string{"PATH=" + os.Getenv("PATH"), "HOME=" + home, "RUSTUP_HOME=" + rustup}
			asUser(t, dir, `exec env -i `+quoted(slices.Concat(environ, []string{
				"REGISTRY=" + registry, "URL=" + server.URL, mavenVariable + "=" + os.Getenv(mavenVariable),
				"EMAIL=u@u", "GIT_AUTHOR_NAME=u", "GIT_COMMITTER_NAME=u", "bash", "-ec", p.user,
			})))
			const fingerprint = "find . -type f -exec cksum {} + | sort"
			before := asUser(t, home, fingerprint)

			opts := sandbox.Options{Environ: environ, Policy: messages.Sandbox{Env: []string{"USERS_HOME=" + home}}}
			if p.caches {
				r := must.Get(openIn(t, opts, dir).Run(t.Context(), sandbox.Command{Script: p.build}))
				must.True(t, r.ExitCode != 0 && strings.Contains(r.Hint, "Sandbox.PackageCaches"), "the hint names the setting: %+v", r)
				opts.Policy.PackageCaches = true
			}
			s := openIn(t, opts, dir)
			r := must.Get(s.Run(t.Context(), sandbox.Command{Script: p.build})) // with no deadline, since Go's seed may have to be built
			must.True(t, r.ExitCode == 0 && strings.Contains(r.Stdout.Text, "passed"), "it builds: %+v", r)

			// The files behind a cache's symlinks are the user's, or every session's.
			s.ok(`find ~ -type l ! -lname "$HOME/*" -xtype f | head -20 | while read -r f; do if (: >>"$f") 2>/dev/null; then exit 1; fi; done`)
			must.Equal(t, asUser(t, home, fingerprint), before)
		})
	}
}

func quoted(words []string) string {
	for i, word := range words {
		words[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	return strings.Join(words, " ")
}

func TestRealToolchainsAsAnOrdinaryUser(t *testing.T) {
	needsToolchains(t)
	if os.Geteuid() != 0 {
		t.Skip("the other tests run as one")
	}
	cmd := exec.Command(os.Args[0], "-test.run", "^TestRealToolchains$")
	cmd.Env = os.Environ()
	asNobody(t, cmd)
	// Root's home is closed to that user, and with it Rust, Maven's plugin and the seed that the test above has built.
	asUser(t, cmd.Dir, `mkdir cache rust; share() { cp -al "$@" 2>/dev/null || cp -a "$@"; }
		share "$(rustc --print sysroot)"/{bin,lib} rust; cp -r "$`+mavenVariable+`" maven; share "$CACHE/go" cache; chmod -R a+X cache; find cache -type d -exec chmod a+r {} +`,
		"CACHE="+must.Get(userdir.Cache("")))
	cmd.Env = append(cmd.Env, "TROUPE_CACHE_DIR="+cmd.Dir+"/cache", mavenVariable+"="+cmd.Dir+"/maven", "PATH="+cmd.Dir+"/rust/bin:"+os.Getenv("PATH"))
	runWith(t, cmd, nil)
}

func TestOnlyGoCommandsFillGosCaches(t *testing.T) {
	s := open(t, byDefault)
	write(t, "module m\n", 0o644, s.dir, "go.mod")
	must.Equal(t, s.ok("cat ./go.mod >/dev/null; echo go on >/dev/null; ls -A ~"), ".gitconfig")
}

func TestScriptInAModuleBelowFillsGosCaches(t *testing.T) {
	for _, command := range []sandbox.Command{{Script: "cd api/v1 && make"}, {Script: `make -s -C "api/v1"`}, {Script: "make", Dir: "api/v1"}} {
		s, zip := withModule(t, "api/v1")
		command.Script += "; cat " + zip
		must.Equal(t, must.Get(s.Run(t.Context(), command)).Stdout.Text, "code")
	}
}

func TestSpellingsOfRegistries(t *testing.T) {
	for _, c := range []struct{ variable, file, content, want string }{
		{variable: "GOPROXY=u:SECRET@a.test|u:SECRET@b.test,direct", want: "GOPROXY=a.test|b.test,direct"},
		{variable: "GOPROXY=a.test/?token=SECRET", want: "GOPROXY=a.test/\n"},
		{variable: "GOPROXY=https://a.test,https://u:a,SECRET@b.test", want: "GOPROXY=https://a.test,https://b.test\n"},
		{variable: "GOPRIVATE=a?.test", want: "GOPRIVATE=a?.test"},
		{file: ".pip/pip.conf", content: "[global]\n  Index-URL = https://a.test/\n  cert = SECRET\n", want: "[global]\n  Index-URL = https://a.test/\n"},
		{file: ".pip/pip.conf", content: "[global]\nextra-index-url =\n\n  # SECRET\n  https://a.test/\n", want: "=\n  https://a.test/\n"},
		{file: ".pip/pip.conf", content: "[global]\ntrusted-host =\n  a.test\n  b.test:81\n", want: "a.test\n  b.test:81\n"},
		{file: ".cargo/config.toml", content: "[env.SECRET]\nvalue = 'a'\n[registries.a]\nindex = 'a.test'\n[alias]\na = [\n['SECRET']]", want: "[registries.a]\nindex"},
		{file: ".cargo/config", content: "[registries.a]\nindex = 'a.test'\n", want: "a.test"},
		{
			file: ".m2/settings.xml", want: "<url>a.test</url><blocked>true</blocked>",
			content: `<?xml version="1.0" encoding="ISO-8859-1"?><settings><mirrors><mirror><url>a.test</url><blocked>true</blocked></mirror></mirrors></settings>`,
		},
	} {
		t.Run(cmp.Or(c.file, "variable"), func(t *testing.T) {
			home := t.TempDir()
			write(t, c.content, 0o600, home, cmp.Or(c.file, "none"))
			opts := with(messages.Sandbox{PackageCaches: true})
			opts.Environ = []string{"PATH=/usr/bin:/bin", "HOME=" + home, c.variable}
			seen := open(t, opts).ok("env; find ~ -type f -exec cat {} +; echo end")
			must.Contain(t, seen, c.want)
			must.NotContain(t, seen, "SECRET")
		})
	}
}

func TestRegistriesAreKeptWithoutCredentials(t *testing.T) {
	home := t.TempDir()
	for name, content := range map[string]string{
		".npmrc":               "\ufeffregistry=https://npm.test/\r\n@own:registry=https://u:SECRET@scope.test/\r\n//npm.test/:_authToken=SECRET\r\n",
		".config/pip/pip.conf": "[global]\nextra-index-url =\n  https://u:SECRET@extra.test/\nproxy = SECRET\n",
		".config/go/env":       "GOPROXY=https://u:SECRET@go.test,direct\nGOAUTH=SECRET\n",
		".cargo/config.toml":   "[registries.own]\nindex = \"sparse+https://cargo.test/\"\ntoken = \"SECRET\"\n",
		".m2/settings.xml": `<settings xmlns="http://maven.apache.org/SETTINGS/1.0.0"><servers><server><password>SECRET</password></server></servers>
			<mirrors><mirror><id>own</id><mirrorOf>*</mirrorOf><url>https://maven.test/</url></mirror></mirrors></settings>`,
	} {
		write(t, strings.ReplaceAll(content, "SECRET", canary), 0o600, home, name)
	}
	opts := sandbox.Options{Environ: []string{
		"PATH=/usr/bin:/bin", "HOME=" + home, "GOPRIVATE=private.test", "NPM_TOKEN=" + canary,
		"PIP_INDEX_URL=https://u:p@" + canary + "@pip.test/simple?token=" + canary,
	}}
	const show = "env; find ~ -type f -exec cat {} +"
	must.NotContain(t, open(t, opts).ok(show), ".test")

	opts.Policy.Network = true
	seen := open(t, opts).ok(show)
	must.NotContain(t, seen, canary)
	must.Contain(t, seen, "registry=https://npm.test/", "@own:registry=https://scope.test/", "=\n  https://extra.test/", "GOPROXY=https://go.test,direct",
		"GOPRIVATE=private.test", "PIP_INDEX_URL=https://pip.test/simple\n", `index = "sparse+https://cargo.test/"`, "<url>https://maven.test/</url>")
}

func TestGivenHome(t *testing.T) {
	opts := sandbox.Options{Home: t.TempDir()}
	first := open(t, opts)
	first.ok(`mkdir -p ~/.local/bin; echo 'echo installed' >~/.local/bin/tool; chmod +x ~/.local/bin/tool`)
	first.Close()
	must.Equal(t, open(t, opts).ok("tool"), "installed")

	opts.Private = []string{opts.Home + "/.local"}
	_, err := open(t, opts).Run(t.Context(), sandbox.Command{Script: "true"})
	must.True(t, err != nil && strings.Contains(err.Error(), "state folder"), "a home with a private folder is refused: %v", err)
}

// The tool's folder stands for /etc, which the same check covers.
func TestSystemSettingsWithCredentialsAreHidden(t *testing.T) {
	for name, content := range map[string]string{"pip.conf": "index-url = https://u:" + canary + "@a.test", "npmrc": "//a.test/:_authToken=" + canary} {
		tool := t.TempDir()
		settings := write(t, content, 0o755, t.TempDir(), name)
		must.OK(t, os.Symlink(settings, tool+"/"+name))
		open(t, sandbox.Options{Environ: []string{"PATH=/usr/bin:/bin:" + tool}}).refused("cat " + settings)
	}
}

// The host would open a FIFO or follow a symlink that a command has put in such a cache's place.
func TestCachesThatASessionCanReplaceAreNotRead(t *testing.T) {
	dir := t.TempDir()
	write(t, "", 0o644, dir, "npm/_cacache/index-v5/f")
	opts := with(messages.Sandbox{Env: []string{"GOCACHE=off"}})
	opts.Environ = []string{"PATH=/usr/bin:/bin", "npm_config_cache=" + dir + "/npm", "GOMODCACHE=" + dir}
	s := openIn(t, opts, dir)
	s.ok("mkdir cache; mkfifo cache/download")
	s.ok(": go build")
	opts.Policy.PackageCaches = true
	openIn(t, opts, dir).refused(": npm ci; cat ~/.npm/_cacache/index-v5/f")
}

func TestSymlinkInAGivenHomeWidensNothing(t *testing.T) {
	home, secrets := t.TempDir(), t.TempDir()
	write(t, canary, 0o644, secrets, "f")
	open(t, sandbox.Options{Home: home}).ok("ln -s " + secrets + " ~/data")
	for dir, paths := range map[string][]string{t.TempDir(): {home + "/data"}, home + "/data": nil} {
		s := sandbox.New(sandbox.Options{Home: home, Policy: messages.Sandbox{ReadPaths: paths}}, dir)
		r, err := s.Run(t.Context(), sandbox.Command{Script: "cat " + secrets + "/f"})
		s.Close()
		must.True(t, err != nil && strings.Contains(err.Error(), "symlink"), "it is refused: %v, %+v", err, r)
	}
}

func TestNoPolicyLetsASessionChangeGosSeeds(t *testing.T) {
	cache, bin := t.TempDir(), filepath.Dir(write(t, "", 0o755, t.TempDir(), "bin", "go"))
	t.Setenv("TROUPE_CACHE_DIR", cache)
	seed, other := write(t, "compiled", 0o644, cache, "go", "seed", "f"), write(t, "", 0o644, cache, "other")
	for _, dir := range []string{bin, t.TempDir()} { // with Go, and without
		opts := with(messages.Sandbox{WritePaths: []string{cache}, Env: []string{"PATH=" + dir}})
		s := open(t, opts)
		must.Equal(t, s.ok("echo >"+other+" && /bin/cat "+seed), "compiled")
		s.refused("echo >" + seed)
		s.refused("/bin/mv " + cache + "/go .")

		opts.Policy.WritePaths, opts.Home = nil, cache
		_, err := open(t, opts).Run(t.Context(), sandbox.Command{Script: "true"})
		must.True(t, err != nil, "a home that holds the seeds is refused")
	}
}

// withModule returns a session whose module in dir needs a download of the user's, and where the session would have that.
func withModule(t *testing.T, dir string) (s session, download string) {
	const zip = "/cache/download/example.test/a/@v/v1.0.0.zip"
	modules := t.TempDir()
	write(t, "code", 0o644, modules+zip)
	write(t, "h1:a", 0o644, modules+zip+"hash")
	opts := with(messages.Sandbox{Env: []string{"GOCACHE=off"}})
	opts.Environ = []string{"PATH=/usr/bin:/bin", "GOMODCACHE=" + modules}
	s = open(t, opts)
	write(t, "", 0o644, s.dir, dir, "go.mod")
	write(t, "example.test/a v1.0.0 h1:a\n", 0o644, s.dir, dir, "go.sum")
	return s, "~/go/pkg/mod" + zip
}

func TestModulesWithAnotherBuildCache(t *testing.T) {
	s, zip := withModule(t, ".")
	must.Equal(t, s.ok("cat "+zip+" # go build"), "code")
}

func TestCopyingModulesCanBeCancelled(t *testing.T) {
	s, zip := withModule(t, ".")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	for range 20 { // it may also notice before it starts
		must.Is(t, s.FillCaches(ctx, "go build"), context.Canceled)
	}
	s.refused("cat " + zip)
}
