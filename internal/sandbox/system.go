package sandbox

// systemPrograms are searched as if they were on PATH, which also finds the libraries beside them.
// All of /usr would be too much: images keep applications in /usr/src, and their settings in /usr/local/etc.
var systemPrograms = []string{"/usr/bin", "/usr/local/bin", "/bin"}

// systemLinks lead into /usr on most systems, and programs name their interpreter through them.
var systemLinks = []string{"/bin", "/sbin", "/lib", "/lib32", "/lib64"}

var systemFolders = []string{
	"/nix/store", "/gnu/store",
	"/Library/Developer/CommandLineTools", "/Applications/Xcode.app", "/System/Library",
}

// configurationPatterns lists what ordinary programs read in /etc. The rest of it is
// not readable, because services keep their passwords there, often readable by every user.
var configurationPatterns = []string{
	"/etc/ld.so.*", "/etc/ld-musl-*", "/etc/alternatives", "/etc/*-release", "/etc/debian_version", "/etc/issue",
	"/etc/nsswitch.conf", "/etc/host.conf", "/etc/gai.conf", "/etc/services", "/etc/protocols", "/etc/networks",
	"/etc/locale.*", "/etc/timezone", "/etc/mime.types", "/etc/magic", "/etc/fonts", "/etc/terminfo", "/etc/inputrc",
	"/etc/shells", "/etc/profile", "/etc/bash.bashrc", "/etc/bashrc", "/etc/login.defs", "/etc/xattr.conf",
	"/etc/ssl/openssl.cnf", "/etc/pki/tls/openssl.cnf", "/etc/crypto-policies", "/etc/gnutls/config",
	"/etc/gitconfig", "/etc/gitattributes", "/etc/pip.conf", "/etc/npmrc", "/etc/wgetrc",
	"/etc/python*", "/etc/perl", "/etc/php", "/etc/R", "/etc/java*",
	"/etc/maven/m2.conf", "/etc/maven/logging", "/etc/maven/settings.xml", "/etc/maven/toolchains.xml",
	"/etc/clang", "/etc/gdb", "/etc/vim", "/etc/groff", "/etc/manpath.config", "/etc/texmf", "/etc/xml", "/etc/ImageMagick-*",
	"/etc/chromium.d", "/etc/dpkg", "/var/lib/dpkg/status",
}

// identityFiles and trustedCertificates are readable even if they are mounted, as they are in containers.
var (
	identityFiles = []string{"/etc/passwd", "/etc/group", "/etc/hosts", "/etc/hostname", "/etc/resolv.conf", "/etc/localtime"}

	trustedCertificates = []string{
		"/etc/ssl/certs", "/etc/ssl/cert.pem", "/etc/ssl/ca-bundle.pem", "/etc/pki/tls/certs", "/etc/pki/ca-trust",
		"/etc/ca-certificates", "/var/lib/ca-certificates",
	}
)
