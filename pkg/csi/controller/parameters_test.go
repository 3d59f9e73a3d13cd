package controller

import (
	"fmt"
	"math/big"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/ktesting"

	"github.com/moorline/moorline/pkg/csi/volume"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/cinder"
	"github.com/moorline/moorline/pkg/setting"
	"github.com/moorline/moorline/tests/framework/csicall"
	"github.com/moorline/moorline/tests/framework/golden"
	"github.com/moorline/moorline/tests/framework/reference"
)

func TestGeneratedParameterReference(t *testing.T) {
	var page strings.Builder
	page.WriteString(`# Volume parameters

<!-- Generated from pkg/csi/controller by "make generate". -->

[Volumes](volumes.md) has examples. Keys are case-sensitive, and a class may have ` +
		fmt.Sprint(maxParameters) + ` of them.
A refusal shows as an Event on the claim or the snapshot.

| Parameter | Result |
|---|---|
| A bad value | Refused |
| A near miss of a known key, such as ` + "`Type`" + ` | Refused, with the right spelling |
| An unknown key that promises protection, such as ` + "`kmsKeyId`" + ` | Refused, with the way to get it |
| Any other unknown key | Logged and ignored, but refused in a VolumeAttributesClass |
| A key that starts with ` + "`" + sidecarPrefix + "`" + ` | Left to the sidecars |
`)
	section := func(title string, table setting.Table) {
		fmt.Fprintf(&page, "\n## %s\n\n%s", title, reference.Table("Parameter", table))
	}
	section("StorageClass", new(storageClass).table())
	section("VolumeAttributesClass", new(attributesClass).table())
	section("VolumeSnapshotClass", new(snapshotClass).table())
	fmt.Fprintf(&page, `
## PersistentVolumeClaim annotations

These need the plugin's `+"`--pvc-annotations`"+` and the provisioner's `+"`--extra-create-metadata`"+
		`, and are read only when
the volume is created. Each value is up to %d Cinder volume IDs or names, separated by commas or blanks.
They take effect only if Cinder's scheduler has the matching filter.

| Annotation | Meaning |
|---|---|
`, maxHints)
	for _, annotation := range hintAnnotations(new(cinder.Hints)) {
		fmt.Fprintf(&page, "| `%s` | %s |\n", annotation.key(), annotation.help)
	}
	golden.Check(t, "../../../docs/volume-parameters.md", page.String())
}

func TestHarmlessStraysAreLoggedAndIgnored(t *testing.T) {
	logger := ktesting.NewLogger(t, ktesting.NewConfig(ktesting.BufferLogs(true)))
	strays := csicall.Pairs("fsType", "ext4", "fstype", "xfs", "allowVolumeExpansion", "true",
		"reclaimPolicy", "Retain",
		"volumeBindingMode", "Immediate", "zone", "a", "kmsKeyId", "", sidecarPrefix+"node-stage-secret-name", "s")
	_, err := parseStorageClass(klog.NewContext(t.Context(), logger), strays)
	log := logger.GetSink().(ktesting.Underlier).GetBuffer().String()
	if err != nil || !strings.Contains(log, "allowVolumeExpansion") || strings.Contains(log, "secret-name") {
		t.Errorf("got %v and the log %q", err, log)
	}
}

func TestMisleadingParametersAreRefusedWithTheRemedy(t *testing.T) {
	storage := func(given map[string]string) error { return onlyError(parseStorageClass(t.Context(), given)) }
	snapshot := func(given map[string]string) error { return onlyError(parseSnapshotClass(t.Context(), given)) }
	for _, c := range []struct {
		parse             func(map[string]string) error
		key, text, remedy string
	}{
		{storage, "Availability", "az1", `"availability"`},
		{storage, "Metadata/team", "shop", `"metadata/team"`},
		{storage, "Encrypted", "true", `"encrypted"`},
		{storage, "encryption", "true", "luks"},
		{storage, "kmsKeyId", "key", `encrypted: "true"`},
		{storage, "replication-type", "regional", `"type"`},
		{snapshot, "Type", "backup", `"type"`},
		{snapshot, "force_create", "false", `"force-create"`},
		{snapshot, "backup", "true", "type: backup"},
		{snapshot, "encrypted", "true", "encrypt the volume"},
		{snapshot, "full-every", "7", "type: backup"},
	} {
		if err := c.parse(csicall.Pairs(c.key, c.text)); status.Code(err) != codes.InvalidArgument ||
			!strings.Contains(err.Error(), c.remedy) {
			t.Errorf("%s: got %v, want a refusal with %s", c.key, err, c.remedy)
		}
	}
}

func TestTooManyParametersAreRefused(t *testing.T) {
	given := map[string]string{}
	for i := range maxParameters + 1 {
		given[fmt.Sprint(metadataPrefix, i)] = "x"
	}
	if _, err := parseStorageClass(t.Context(), given); err == nil ||
		!strings.Contains(err.Error(), "more than 128 parameters") {
		t.Errorf("got %v", err)
	}
}

func TestEveryBadParameterIsReportedTogether(t *testing.T) {
	_, err := parseSnapshotClass(t.Context(),
		csicall.Pairs("type", "clone", "force-create", "si", "backup-max-duration-seconds-per-gb", "1.5"))
	for _, want := range []string{"snapshot or backup", "true or false", "a whole number"} {
		if status.Code(err) != codes.InvalidArgument || !strings.Contains(err.Error(), want) {
			t.Errorf("%v does not say %q", err, want)
		}
	}
}

func FuzzParameters(f *testing.F) {
	f.Add("type", " Backup ")
	f.Add("metadata/"+volume.ClusterKey, "red")
	f.Add("metadata/a", "\x00")
	f.Add("mkfs-options", "-L 'a b'")
	f.Fuzz(func(t *testing.T, key, text string) {
		ctx, given := klog.NewContext(t.Context(), klog.Logger{}), csicall.Pairs(key, text)
		class, classErr := parseStorageClass(ctx, given)
		snapshot, snapshotErr := parseSnapshotClass(ctx, given)
		_, attributesErr := parseAttributesClass(ctx, given)
		for _, err := range []error{classErr, snapshotErr, attributesErr} {
			if err != nil && (status.Code(err) != codes.InvalidArgument || len(err.Error()) > 4096) {
				t.Errorf("got %v", err)
			}
		}
		_, inVolume := class.metadata[volume.ClusterKey]
		if _, inSnapshot := snapshot.Metadata[volume.ClusterKey]; inVolume || inSnapshot {
			t.Error("a parameter set the cluster's mark")
		}
	})
}

func FuzzToken(f *testing.F) {
	server := New(Options{Clouds: map[string]*openstack.Client{"": nil, "east": nil, "a:b": nil}})
	for _, token := range []string{"", absentID, absentID + ":east", ":a:b", "../x", ":"} {
		f.Add(token)
	}
	f.Fuzz(func(t *testing.T, token string) {
		marker, rest, err := parseToken(token, server.clouds)
		if err != nil {
			if status.Code(err) != codes.Aborted {
				t.Errorf("got %v", err)
			}
			return
		}
		again, restAgain, err := parseToken(position{marker, rest[0].name}.token(), server.clouds)
		if err != nil || again != marker || restAgain[0] != rest[0] || strings.ContainsAny(marker, "/&?%. ") {
			t.Errorf("%q gave %q in %q, and then %q, %v", token, marker, rest[0].name, again, err)
		}
	})
}

func FuzzSizeRange(f *testing.F) {
	f.Add(int64(0), int64(0))
	f.Add(int64(gib+1), int64(2*gib))
	f.Add(int64(1<<63-1), int64(0))
	f.Fuzz(func(t *testing.T, required, limit int64) {
		least, _, err := sizeRange(&csi.CapacityRange{RequiredBytes: required, LimitBytes: limit})
		bytes := new(big.Int).Mul(big.NewInt(least), big.NewInt(gib))
		if err == nil && (!bytes.IsInt64() || least < 1 || bytes.Int64() < required ||
			least > 1 && bytes.Int64()-gib >= required || limit > 0 && bytes.Int64() > limit) {
			t.Errorf("%d to %d bytes gave %d GiB", required, limit, least)
		}
	})
}
