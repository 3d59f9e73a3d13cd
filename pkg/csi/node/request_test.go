package node_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/moorline/moorline/pkg/csi/contract"
)

func TestBadRequests(t *testing.T) {
	for name, tc := range map[string]struct {
		claim
		code codes.Code
		text string
	}{
		"no ID":          {claim{}, codes.InvalidArgument, "required"},
		"short ID":       {claim{id: "0a1b"}, codes.NotFound, "no disk"},
		"ID with a path": {claim{id: "../../vda"}, codes.InvalidArgument, "not a Cinder volume ID"},
		"long ID":        {claim{id: strings.Repeat("a", 1<<20)}, codes.InvalidArgument, "not a Cinder volume ID"},
		"type":           {claim{id: volumeA, fsType: "../bin/sh"}, codes.InvalidArgument, "filesystem type"},
		"bind option":    {claim{id: volumeA, flags: []string{"noatime,bind"}}, codes.InvalidArgument, `"bind"`},
		"inline volume":  {claim{id: volumeA, context: flagged(contract.Ephemeral)}, codes.Unimplemented, "inline"},
		"mkfs on a second disk": {
			claim{id: volumeA, context: map[string]string{contract.MkfsOptions: "-f /dev/vda"}},
			codes.InvalidArgument, "path",
		},
	} {
		t.Run(name, func(t *testing.T) {
			inGuest(t, func(t *testing.T, g *guest) {
				g.Attach(volumeA, gib)
				wantError(t, g.stage(tc.claim), tc.code, tc.text)
				equal(t, "formats", g.store.Volume(volumeA).Formats, 0)
			})
		})
	}
}

// FuzzStage checks that only the volume's own ID gets its disk, and only at the path asked for.
func FuzzStage(f *testing.F) {
	for _, path := range []string{"/stage", "/stage/", "stage", "/", "//", "/a/../etc", "/a\x00b", "/a b", ""} {
		f.Add(volumeA, path)
	}
	f.Add(volumeA[:19], "/stage")
	f.Add("-", "/stage")
	f.Fuzz(func(t *testing.T, id, path string) {
		inGuest(t, func(t *testing.T, g *guest) {
			g.Attach(volumeA, gib)
			_, err := g.NodeStageVolume(t.Context(), &csi.NodeStageVolumeRequest{
				VolumeId: id, StagingTargetPath: path, VolumeCapability: claim{}.capability(),
			})
			if code := status.Code(err); code == codes.InvalidArgument || code == codes.NotFound {
				equal(t, "mounts", len(g.Mounts()), 0)
				return
			}
			must(t, err)
			mounted := g.Mounts()[0]
			if mounted != filepath.Clean(path) || !strings.HasPrefix(mounted, "/") || mounted == "/" ||
				strings.Contains(path+"/", "/../") {
				t.Errorf("%q was mounted at %q", path, mounted)
			}
			if !strings.Contains(strings.ToLower(strings.ReplaceAll(id, "-", "")), "0a1b2c3d11114aaa8") {
				t.Errorf("%q was given the disk of %s", id, volumeA)
			}
		})
	})
}
