package framework

import (
	"os"
	"path/filepath"

	"github.com/moorline/moorline/tests/framework/tlssecret"
)

// WriteCertificates returns a folder with tls.crt, tls.key and ca.crt. The certificate is its own CA,
// and serves a client as well as a server on loopback.
func WriteCertificates(t T) string {
	t.Helper()
	dir := tempDir(t)
	for name, content := range tlssecret.New("", "loopback", "127.0.0.1").Data {
		check(t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
	}
	return dir
}
