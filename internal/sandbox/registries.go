package sandbox

import (
	"cmp"
	"encoding/xml"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/troupe/troupe/messages"
)

// usesRegistries reports whether commands get the addresses of the user's registries. Without them, a package manager
// would ask a public registry for private names, and would not find what it has cached under another address.
func usesRegistries(policy messages.Sandbox) bool { return reachesOut(policy) || policy.PackageCaches }

var (
	goRegistrySettings = []string{"GOPROXY", "GOPRIVATE", "GONOPROXY", "GOSUMDB", "GONOSUMDB", "GOINSECURE"}
	registryVariable   = regexp.MustCompile(`^(PIP_(EXTRA_)?INDEX_URL|PIP_TRUSTED_HOST|UV_(DEFAULT_INDEX|INDEX|(EXTRA_)?INDEX_URL)|` +
		`(?i:npm_config_(@[^=]+:)?registry)|(COREPACK_NPM|YARN)_REGISTRY|CARGO_REGISTRIES_\w+_INDEX|CARGO_REGISTRY_DEFAULT)=`)

	userInfo     = regexp.MustCompile(`://[^/\s]*@`)
	bareUserInfo = regexp.MustCompile(`(^|[,|])[^/\s,|]*@`) // Go lets a proxy leave out "https://"
	query        = regexp.MustCompile(`\?[^\s"',|]*`)
)

func withoutCredentials(addresses string) string {
	return query.ReplaceAllString(userInfo.ReplaceAllString(addresses, "://"), "")
}

func registryVariables(environ []string) (env []string) {
	for _, name := range goRegistrySettings {
		value := goSetting(environ, name)
		if name == "GOPROXY" || name == "GOSUMDB" { // the others are patterns, in which "?" is no query
			value = bareUserInfo.ReplaceAllString(withoutCredentials(value), "$1")
		}
		if value != "" {
			env = append(env, name+"="+value)
		}
	}
	for _, entry := range environ {
		if registryVariable.MatchString(entry) {
			env = append(env, withoutCredentials(entry))
		}
	}
	return env
}

// These match the sections and the settings that say where a registry is. One of pip's may go on in indented lines.
var (
	npmRegistries = regexp.MustCompile(`(?m)^[ \t]*(@[\w.-]+:)?registry[ \t]*=[ \t]*\S+`)
	pipRegistries = regexp.MustCompile(`(?mi)^[ \t]*(\[.*\]|((extra[-_])?index[-_]url|trusted[-_]host)[ \t]*[=:].*` +
		`(\n[ \t]+(\w+://.*|[\w. -]+(:\d+)?)$)*)`)
	cargoRegistries = regexp.MustCompile(`(?m)^[ \t]*(\[[^\[\n]*\]|([\w.-]+\.)?(replace-with|registry|index)[ \t]*=[ \t]*("[^"\n]*"|'[^'\n]*'))`)

	commentsAndBlanks = regexp.MustCompile(`(?m)^[ \t]*([#;].*)?\n`)
	emptySections     = regexp.MustCompile(`(?m)^([ \t]*\[.*\n)+([ \t]*\[|\z)`) // Cargo refuses some
)

// writeRegistries gives a home the user's files of settings, with only the registries' addresses.
func writeRegistries(environ []string, dir string) {
	home, err := os.OpenRoot(dir)
	if err != nil {
		return
	}
	defer home.Close() //nolint:errcheck // it holds no data
	keep := func(name string, pattern *regexp.Regexp, variable, usual string) {
		moved, _ := lookup(environ, variable)
		text := strings.TrimPrefix(readText(os.OpenFile, cmp.Or(moved, usual)), "\uFEFF")
		text = commentsAndBlanks.ReplaceAllString(strings.ReplaceAll(text, "\r\n", "\n"), "")
		text = emptySections.ReplaceAllString(strings.Join(pattern.FindAllString(text, -1), "\n")+"\n", "$2")
		if strings.TrimSpace(text) != "" {
			createFile(home, name, strings.NewReader(withoutCredentials(text)))
		}
	}
	user := hostHome(environ)
	cargoHome, _ := lookup(environ, "CARGO_HOME")
	keep(".npmrc", npmRegistries, "NPM_CONFIG_USERCONFIG", filepath.Join(user, ".npmrc"))
	keep(".pip/pip.conf", pipRegistries, "", filepath.Join(user, ".pip", "pip.conf"))
	keep(".config/pip/pip.conf", pipRegistries, "PIP_CONFIG_FILE", filepath.Join(configHome(environ), "pip", "pip.conf"))
	for _, name := range []string{"config", "config.toml"} { // the first that is written stays, and Cargo too prefers the first
		keep(".cargo/config.toml", cargoRegistries, "", filepath.Join(cmp.Or(cargoHome, filepath.Join(user, ".cargo")), name))
	}
	if hasCredentials("/etc/pip.conf") {
		keep(".pip/pip.conf", pipRegistries, "", "/etc/pip.conf")
	}
	if hasCredentials("/etc/npmrc") {
		keep(".npmrc", npmRegistries, "", "/etc/npmrc")
	}

	if mirrors := readMavenSettings(filepath.Join(user, ".m2", "settings.xml")).Mirrors; mirrors != nil {
		for i := range mirrors {
			mirrors[i].URL = withoutCredentials(mirrors[i].URL)
		}
		content, _ := xml.Marshal(mavenSettings{Mirrors: mirrors})
		createFile(home, ".m2/settings.xml", strings.NewReader(string(content)))
	}
}

type mavenSettings struct {
	XMLName xml.Name `xml:"settings"`
	Mirrors []struct {
		ID      string `xml:"id"`
		Of      string `xml:"mirrorOf"`
		URL     string `xml:"url"`
		Blocked string `xml:"blocked,omitempty"`
	} `xml:"mirrors>mirror"`
}

func readMavenSettings(path string) (settings mavenSettings) {
	decoder := xml.NewDecoder(strings.NewReader(readText(os.OpenFile, path)))
	decoder.CharsetReader = func(_ string, text io.Reader) (io.Reader, error) { return text, nil } // addresses are ASCII
	_ = decoder.Decode(&settings)                                                                  // Maven refuses a broken file too
	return settings
}

var (
	xmlComments = regexp.MustCompile(`(?s)<!--.*?-->`)
	credentials = regexp.MustCompile(`<(server|proxy|properties)[\s>]|://[^/\s]*@|_(auth|authToken|password)\s*=`)
)

// hasCredentials reports whether path is a settings file of Maven's, pip's or npm's that may have some.
func hasCredentials(path string) bool {
	return slices.Contains([]string{"settings.xml", "pip.conf", "npmrc"}, filepath.Base(path)) &&
		credentials.MatchString(xmlComments.ReplaceAllString(readText(os.OpenFile, path), ""))
}

// configHome is where the user's programs keep their settings.
func configHome(environ []string) string {
	if runtime.GOOS == "darwin" {
		return filepath.Join(hostHome(environ), "Library", "Application Support")
	}
	dir, _ := lookup(environ, "XDG_CONFIG_HOME")
	return cmp.Or(dir, filepath.Join(hostHome(environ), ".config"))
}
