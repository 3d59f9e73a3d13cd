package metadata

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/moorline/moorline/pkg/config"
)

func run(t *testing.T, program string, args ...string) {
	t.Helper()
	if _, err := exec.LookPath(program); err != nil {
		t.Skipf("needs %s (genisoimage, dosfstools and mtools)", program)
	}
	if out, err := exec.CommandContext(t.Context(), program, args...).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", program, err, out)
	}
}

func write(t *testing.T, path string, content []byte) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
}

// driveContent has Nova's layout, with an older version that must not be the one read.
func driveContent(t *testing.T, document string) string {
	t.Helper()
	root := t.TempDir()
	write(t, filepath.Join(root, documentPath), []byte(document))
	write(t, filepath.Join(root, "openstack/latest/network_data.json"), []byte("{}"))
	write(t, filepath.Join(root, "openstack/2012-08-10/meta_data.json"), []byte(documentFor("old")))
	write(t, filepath.Join(root, "ec2/latest/meta-data.json"), []byte("{}"))
	return root
}

func makeISO(t *testing.T, image, label, document string, extensions ...string) {
	t.Helper()
	write(t, image, nil)
	flags := []string{"-o", image, "-ldots", "-allow-lowercase", "-allow-multidot", "-l", "-quiet", "-V", label}
	run(t, "genisoimage", append(append(flags, extensions...), driveContent(t, document))...)
}

func makeVFAT(t *testing.T, image, document string, mebibytes int64, flags ...string) {
	t.Helper()
	write(t, image, nil)
	if err := os.Truncate(image, mebibytes<<20); err != nil {
		t.Fatal(err)
	}
	run(t, "mkfs.vfat", append(flags, "-n", driveLabel, image)...)
	content := driveContent(t, document)
	run(t, "mcopy", "-s", "-i", image, filepath.Join(content, "ec2"), filepath.Join(content, "openstack"), "::")
}

// settings never leaves the metadata service's URL at its default.
func settings(url string, order ...string) config.Metadata {
	s := config.Default().Metadata
	s.ServiceURL, s.SearchOrder = url, order
	return s
}

// devOf returns the dev folder of a machine with the given system UUID.
func devOf(t *testing.T, systemUUID string) string {
	t.Helper()
	root := t.TempDir()
	write(t, filepath.Join(root, "sys/class/dmi/id/product_uuid"), []byte(systemUUID+"\n"))
	return filepath.Join(root, "dev")
}

func fromDrive(t *testing.T, dev string) (Instance, error) {
	return New(settings("", config.ConfigDrive), dev).Instance(t.Context())
}

func TestConfigDriveFormats(t *testing.T) {
	formats := map[string]func(t *testing.T, image, document string){
		"ISO as Nova makes it": func(t *testing.T, image, doc string) {
			makeISO(t, image, driveLabel, doc, "-J", "-r")
		},
		"ISO with Rock Ridge":   func(t *testing.T, image, doc string) { makeISO(t, image, driveLabel, doc, "-r") },
		"vfat as Nova makes it": func(t *testing.T, image, doc string) { makeVFAT(t, image, doc, 64) },
		"FAT12":                 func(t *testing.T, image, doc string) { makeVFAT(t, image, doc, 2, "-F", "12") },
		"FAT32":                 func(t *testing.T, image, doc string) { makeVFAT(t, image, doc, 64, "-F", "32") },
	}
	for name, build := range formats {
		t.Run(name, func(t *testing.T) {
			// Sizes that end inside, at the end of, and several clusters past the first one.
			for _, size := range []int{0, 700, 2048, 9001} {
				document := documentFor(serverUUID)
				document = strings.Repeat(" ", max(0, size-len(document))) + document
				dev := devOf(t, serverUUID)
				build(t, filepath.Join(dev, "disk/by-label", driveLabel), document)
				got, err := fromDrive(t, dev)
				if err != nil || got.UUID != serverUUID || got.Name != "worker-1" || got.AvailabilityZone != "az1" {
					t.Errorf("with %d bytes: got %+v, %v", len(document), got, err)
				}
			}
		})
	}
}

func TestConfigDriveIsFoundWithoutUdevAndBeforeALookalikeVolume(t *testing.T) {
	dev := devOf(t, serverUUID)
	makeISO(t, filepath.Join(dev, "sr0"), "installer", documentFor("other-disc"), "-r")
	makeISO(t, filepath.Join(dev, "sr1"), driveLabel, documentFor(serverUUID), "-J", "-r")
	makeVFAT(t, filepath.Join(dev, "disk/by-label", driveLabel), documentFor("a-pods-volume"), 2)
	if got, err := fromDrive(t, dev); err != nil || got.UUID != serverUUID {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestConfigDriveWithAnUpperCaseLabel(t *testing.T) {
	dev := devOf(t, serverUUID)
	makeVFAT(t, filepath.Join(dev, "disk/by-label/CONFIG-2"), documentFor(serverUUID), 2)
	if got, err := fromDrive(t, dev); err != nil || got.UUID != serverUUID {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestConfigDrivePathSetting(t *testing.T) {
	s := settings("", config.ConfigDrive)
	s.ConfigDrivePath = filepath.Join(t.TempDir(), "drive.iso")
	makeISO(t, s.ConfigDrivePath, "any-label", documentFor(serverUUID), "-r")
	if got, err := New(s, t.TempDir()).Instance(t.Context()); err != nil || got.UUID != serverUUID {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestDamagedDriveIsAnError(t *testing.T) {
	dev := devOf(t, serverUUID)
	image := filepath.Join(dev, "disk/by-label", driveLabel)
	makeISO(t, image, driveLabel, documentFor(serverUUID), "-J", "-r")
	whole, err := os.ReadFile(image)
	if err != nil {
		t.Fatal(err)
	}
	for name, content := range map[string][]byte{
		"empty":     nil,
		"zeros":     make([]byte, 1<<17),
		"text":      bytes.Repeat([]byte("no filesystem\n"), 1<<13),
		"cut short": whole[:50<<10],
	} {
		write(t, image, content)
		if _, err := fromDrive(t, dev); err == nil || !strings.Contains(err.Error(), image) {
			t.Errorf("%s: got %v, want an error that names the device", name, err)
		}
	}
}

func TestALabelledDiskMustDescribeThisMachine(t *testing.T) {
	const server = "00112233-4455-6677-8899-aabbccddeeff"
	for system, believed := range map[string]bool{
		strings.ToUpper(server):                true,
		"33221100-5544-7766-8899-aabbccddeeff": true,
		"00112233-4455-6677-8899-aabbccddee00": false,
		"":                                     false,
	} {
		dev := devOf(t, system)
		makeVFAT(t, filepath.Join(dev, "disk/by-label", driveLabel), documentFor(server), 2)
		_, err := fromDrive(t, dev)
		if believed != (err == nil) || err != nil && !strings.Contains(err.Error(), "config-drive-path") {
			t.Errorf("system UUID %q: got %v", system, err)
		}
	}
}
