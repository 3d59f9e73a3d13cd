package node_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/moorline/moorline/pkg/csi/contract"
	"github.com/moorline/moorline/pkg/csi/host"
	"github.com/moorline/moorline/tests/framework/memdisk"
)

func encrypted(passphrase, previous string) claim {
	return claim{
		id: volumeA, context: map[string]string{contract.Encryption: contract.LUKS, contract.Ephemeral: contract.True},
		secrets: map[string]string{contract.Passphrase: passphrase, contract.PreviousPassphrase: previous},
	}
}

// holdingEncrypted attaches volumeA, encrypted and with data, and leaves it unstaged.
func (g *guest) holdingEncrypted(passphrase string) {
	g.t.Helper()
	c := encrypted(passphrase, "")
	g.Attach(volumeA, gib)
	must(g.t, g.Write(g.start(c), "secret data"))
	g.stop(c)
}

func (g *guest) wantSecretData(c claim) {
	g.t.Helper()
	data, err := g.Read(g.start(c))
	must(g.t, err)
	equal(g.t, "data", data, "secret data")
}

func (g *guest) wantPassphrases(want ...host.Passphrase) {
	g.t.Helper()
	equal(g.t, "the key slots are as expected", slices.Equal(g.store.Volume(volumeA).Passphrases, want), true)
}

// failFrom makes the nth step and all later ones fail, as if the process had died. It reports whether one did.
func (g *guest) failFrom(n int) (failed *bool) {
	failed = new(bool)
	g.Before = func(string) error {
		if n--; n < 0 {
			*failed = true
			return errors.New("killed")
		}
		return nil
	}
	return failed
}

func TestAnEncryptedStageThatIsRefusedChangesNothing(t *testing.T) {
	other := encrypted("right", "")
	other.context[contract.Encryption] = "rot13"
	for name, tc := range map[string]struct {
		claim
		code codes.Code
		text string
	}{
		"no passphrase":     {encrypted("", "right"), codes.InvalidArgument, "node-stage-secret-name"},
		"only a line break": {encrypted("\n", ""), codes.InvalidArgument, "node-stage-secret-name"},
		"too long":          {encrypted(strings.Repeat("x", 513), ""), codes.InvalidArgument, "512"},
		"wrong":             {encrypted("wrong", ""), codes.PermissionDenied, "opens /dev/vdb"},
		"both wrong":        {encrypted("wrong", "worse"), codes.PermissionDenied, "opens /dev/vdb"},
		"unknown kind":      {other, codes.InvalidArgument, "rot13"},
		"a plain class":     {claim{id: volumeA}, codes.FailedPrecondition, "encryption: luks"},
	} {
		t.Run(name, func(t *testing.T) {
			inGuest(t, func(t *testing.T, g *guest) {
				g.holdingEncrypted("right\r\n")
				wantError(t, g.stage(tc.claim), tc.code, tc.text)
				equal(t, "mappings", len(g.Mappings()), 0)
				g.wantSecretData(encrypted("right", "right"))
			})
		})
	}
}

func TestWhatIsNeverEncryptedOver(t *testing.T) {
	for text, prepare := range map[string]func(*memdisk.Volume, *claim){
		"unencrypted data":  func(v *memdisk.Volume, _ *claim) { v.Filesystem, v.Data = "ext4", "files" },
		"holds data":        func(v *memdisk.Volume, _ *claim) { v.Data = "raw" },
		"format-blank-copy": func(_ *memdisk.Volume, c *claim) { c.publish = flagged(contract.Copy) },
		"read-only": func(_ *memdisk.Volume, c *claim) {
			c.mode = csi.VolumeCapability_AccessMode_SINGLE_NODE_READER_ONLY
		},
		"the first node": func(_ *memdisk.Volume, c *claim) { c.mode = readWriteMany },
	} {
		for _, block := range []bool{false, true} {
			inGuest(t, func(t *testing.T, g *guest) {
				c := encrypted("right", "")
				c.block = block
				g.Attach(volumeA, gib)
				g.store.Edit(volumeA, func(v *memdisk.Volume) { prepare(v, &c) })
				wantError(t, g.stage(c), codes.FailedPrecondition, text)
				equal(t, "formats", g.store.Volume(volumeA).Formats, 0)
				equal(t, "published", g.publish(c, "pod") == nil, false)
			})
		}
	}
}

func TestAPlainMountNeverServesAnEncryptedClaim(t *testing.T) {
	inGuest(t, func(t *testing.T, g *guest) {
		g.Attach(volumeA, gib)
		must(t, g.stage(claim{id: volumeA}))
		wantError(t, g.stage(encrypted("right", "")), codes.AlreadyExists, "without the encryption")
		wantError(t, g.publish(encrypted("right", ""), "pod"), codes.FailedPrecondition, "without the encryption")
	})
}

func TestRawDataInsideEncryptionIsNotFormatted(t *testing.T) {
	inGuest(t, func(t *testing.T, g *guest) {
		c := encrypted("right", "")
		c.block, c.publish = true, flagged(contract.Blank)
		g.Attach(volumeA, gib)
		must(t, g.Write(g.start(c), "raw"))
		g.stop(c)
		c.block = false
		wantError(t, g.stage(c), codes.FailedPrecondition, "inside its encryption")
		equal(t, "mappings", len(g.Mappings()), 0)
	})
}

func TestEncryptionIsFinishedAfterACrashAtAnyStep(t *testing.T) {
	for step, crashed := 0, true; crashed; step++ {
		inGuest(t, func(t *testing.T, g *guest) {
			c := encrypted("right", "")
			g.Attach(volumeA, gib)
			failed := g.failFrom(step)
			_ = g.stage(c)
			crashed, g.Before = *failed, nil
			g.start(c)
			equal(t, fmt.Sprint("unused after step ", step), g.store.Volume(volumeA).Unused, false)
			equal(t, "filesystem", g.store.Volume(memdisk.Inside(volumeA)).Filesystem, "ext4")
		})
	}
}

func TestRotationIsFinishedAfterACrashAtAnyStep(t *testing.T) {
	for step, crashed := 0, true; crashed; step++ {
		inGuest(t, func(t *testing.T, g *guest) {
			g.holdingEncrypted("old")
			failed := g.failFrom(step)
			_ = g.stage(encrypted("new", "old"))
			crashed, g.Before = *failed, nil
			g.wantSecretData(encrypted("new", "old"))
			g.wantPassphrases("new")
		})
	}
}

func TestASharedOrReadOnlyVolumeIsOpenedButNotRotated(t *testing.T) {
	for _, c := range []claim{{mode: readWriteMany}, {flags: []string{"ro"}}} {
		inGuest(t, func(t *testing.T, g *guest) {
			g.holdingEncrypted("old")
			keys := encrypted("new", "old")
			c.id, c.context, c.secrets = keys.id, keys.context, keys.secrets
			g.wantSecretData(c)
			g.wantPassphrases("old")
		})
	}
}

func TestAPassphraseIsNeverPrinted(t *testing.T) {
	p := host.Passphrase("hunter2")
	equal(t, "printed", strings.Contains(fmt.Sprintf("%s %q %v %#v", p, p, []host.Passphrase{p}, p), "hunter2"), false)
}
