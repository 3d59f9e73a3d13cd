package node_test

import (
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
)

func TestAWrongPassphraseNamesOnlyTheKeysThatWereTried(t *testing.T) {
	inGuest(t, func(t *testing.T, g *guest) {
		g.Attach(volumeA, gib)
		g.start(encrypted("right", ""))
		g.stop(encrypted("right", ""))
		wantError(t, g.stage(encrypted("wrong", "")), codes.PermissionDenied, `old one in "previous-passphrase"`)
		wantError(t, g.stage(encrypted("wrong", "worse")), codes.PermissionDenied, `neither "passphrase" nor`)
		wantError(t, g.stage(encrypted("right", strings.Repeat("x", 513))), codes.InvalidArgument,
			`"previous-passphrase" of the node-stage Secret`)
	})
}

func TestARefusedDiskIsToldWhatToChange(t *testing.T) {
	inGuest(t, func(t *testing.T, g *guest) {
		wantError(t, g.stage(claim{id: volumeA}), codes.NotFound, "openstack volume show "+volumeA)
		g.Attach(volumeA, gib)
		wantError(t, g.stage(claim{id: volumeA, mode: readOnlyMany}), codes.FailedPrecondition,
			"Use it once with ReadWriteOnce")
		g.holding(volumeA, "xfs")
		wantError(t, g.stage(claim{id: volumeA, fsType: "ext4"}), codes.FailedPrecondition, "Name xfs in its fsType")
	})
}
