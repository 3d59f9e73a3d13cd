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
	"github.com/moorline/moorline/tests/framework/csicall"
	"github.com/moorline/moorline/tests/framework/golden"
)

func TestGeneratedParameterReference(t *testing.T) {
	var page strings.Builder
	page.WriteString(`# Volume parameters

<!-- Generated from pkg/csi/controller by "make generate". -->

[Volumes](volumes.md) has examples. Keys are case-sensitive. A bad value fails the call with
` + "`InvalidArgument`" + `, which shows as an Event on the claim or the snapshot. An unknown key is logged with the
nearest known one and ignored, but in a VolumeAttributesClass it is refused. Keys that start with
` + "`" + sidecarPrefix + "`" + `, such as ` + "`" + sidecarPrefix + "fstype`" + `, belong to the sidecars.
` + fmt.Sprintf("A class may have %d parameters.\n", maxParameters))
	section := func(title string, table []parameter) {
		fmt.Fprintf(&page, "\n## %s\n\n| Parameter | Value | Default | Meaning |\n|---|---|---|---|\n", title)
		for _, p := range table {
			fmt.Fprintf(&page, "| `%s` | %s | %s | %s |\n",
				strings.Replace(p.key, metadataPrefix, metadataPrefix+"KEY", 1), p.value.accepts, p.initial, p.help)
		}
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

func TestUnknownParameterIsLoggedWithTheNearestName(t *testing.T) {
	logger := ktesting.NewLogger(t, ktesting.NewConfig(ktesting.BufferLogs(true)))
	_, err := parseStorageClass(klog.NewContext(t.Context(), logger),
		csicall.Pairs("Availability", "az1", sidecarPrefix+"fstype", "xfs"))
	log := logger.GetSink().(ktesting.Underlier).GetBuffer().String()
	if err != nil || !strings.Contains(log, "did you mean") || !strings.Contains(log, `"availability`) ||
		strings.Contains(log, "fstype") {
		t.Errorf("got %v and the log %q", err, log)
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
		_, attributesErr := parseAttributesClass(given)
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
		at, err := server.parseToken(token)
		if err != nil {
			if status.Code(err) != codes.Aborted {
				t.Errorf("got %v", err)
			}
			return
		}
		if again, err := server.parseToken(at.token()); err != nil || again != at || server.clouds[at.cloud] == nil ||
			strings.ContainsAny(at.marker, "/&?%. ") {
			t.Errorf("%q gave %+v, and then %+v, %v", token, at, again, err)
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
