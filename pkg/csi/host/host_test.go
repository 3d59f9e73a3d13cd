package host

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/uuid"
)

const volume = "0a1b2c3d-1111-4aaa-8aaa-aaaaaaaaaaaa"

func hostWith(t *testing.T, files map[string]string) *Host {
	t.Helper()
	h := New(Options{Root: t.TempDir()})
	for name, content := range files {
		if err := os.MkdirAll(filepath.Dir(h.path(name)), 0o750); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(h.path(name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return h
}

func TestSerials(t *testing.T) {
	for serial, want := range map[string]struct{ holds, namesAVolume bool }{
		volume:                                 {true, true},
		volume[:20]:                            {true, true},
		strings.ToUpper(volume):                {true, true},
		"uuid." + volume:                       {true, true},
		"naa.0a1b2c3d11114aaa8aaaaaaaaaaaaaaa": {true, true},
		"0a1b2c3d11114aaa8aaa":                 {true, true},
		volume[:35] + "b":                      {false, true},
		volume[:19] + "9":                      {false, true},
		volume[:19]:                            {false, false},
		"drive-scsi0-0-0-1":                    {false, false},
		"naa.6000c29f1b2a3c4d5e6f708192a3b4c5": {false, false},
		"-":                                    {false, false},
	} {
		disk := Disk{Serials: []string{serial}}
		if disk.Holds(volume) != want.holds || disk.NamesAVolume() != want.namesAVolume {
			t.Errorf("%q: holds %t, names a volume %t, want %+v", serial, disk.Holds(volume), disk.NamesAVolume(), want)
		}
	}
}

func TestDisks(t *testing.T) {
	h := hostWith(t, map[string]string{
		"sys/block/vda/dev": "252:0\n", "sys/block/vda/size": "2048\n", "sys/block/vda/serial": "",
		"sys/block/vda/ro":  "1\n",
		"sys/block/sda/dev": "8:0\n", "sys/block/sda/device/vpd_pg80": "\x00\x80\x00\x06  abc\x00junk",
		"sys/block/sda/device/state": "offline\n",
		"sys/block/sdb/dev":          "8:16\n", "sys/block/sdb/device/vendor": "VMware  \n",
		"sys/block/sdb/device/wwid": "naa.12\n",
		"sys/block/nvme0n1/dev":     "259:0\n", "sys/block/nvme0n1/device/serial": "short      \n",
		"sys/block/nvme0n1/wwid":   "uuid.34\n",
		"sys/block/nvme0c0n1/wwid": "uuid.34\n",
		"sys/block/loop0/dev":      "7:0\n", "sys/block/sr0/dev": "11:0\n", "sys/block/dm-0/dev": "253:0\n",
	})
	// No device is there to ask, so only virtio, whose sysfs file asks the device, is Running.
	got, err := h.Disks()
	want := []Disk{
		{Name: "nvme0n1", Number: "259:0", Bus: NVMe, State: Unresponsive, Serials: []string{"short", "uuid.34"}},
		{Name: "sda", Number: "8:0", Bus: SCSI, Serials: []string{"abc"}, State: Offline},
		{Name: "sdb", Number: "8:16", Bus: ESXi, State: Unresponsive, Serials: []string{"naa.12"}},
		{Name: "vda", Number: "252:0", Bus: Virtio, Serials: []string{}, Bytes: 1 << 20, ReadOnly: true},
	}
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Errorf("error %v, difference:\n%s", err, diff)
	}
}

func TestRescansTouchOnlyWhatIsNeeded(t *testing.T) {
	want := map[string]string{
		"sys/class/scsi_host/host0/scan": "", "sys/class/scsi_host/host1/scan": "0 0 -",
		"sys/class/scsi_host/host2/scan": "- - -",
		"sys/block/sda/device/rescan":    "", "sys/block/sdb/device/rescan": "1",
	}
	files := map[string]string{
		"sys/class/scsi_host/host0/proc_name": "ata_piix\n", "sys/class/scsi_host/host1/proc_name": "virtio_scsi\n",
		"sys/class/scsi_host/host2/proc_name": "vmw_pvscsi\n",
	}
	for name := range want {
		files[name] = ""
	}
	h := hostWith(t, files)
	for _, err := range []error{
		h.ScanForDisks(), h.RescanSize(Disk{Name: "sdb", Bus: SCSI}), h.RescanSize(Disk{Name: "vda", Bus: Virtio}),
	} {
		if err != nil {
			t.Error(err)
		}
	}
	for name, content := range want {
		if got := attribute(h.path(name)); got != content {
			t.Errorf("%s got %q, want %q", name, got, content)
		}
	}
}

func TestDisksAtMatchesTheWholeAddress(t *testing.T) {
	h := hostWith(t, map[string]string{"dev/disk/by-path/keep": ""})
	for _, name := range []string{"acpi-VMBUS:01-scsi-0:0:0:1", "acpi-VMBUS:01-scsi-0:0:0:11"} {
		if err := os.Symlink("../../sdb", h.path("dev/disk/by-path", name)); err != nil {
			t.Fatal(err)
		}
	}
	if names := h.DisksAt("scsi", "*"); len(names) > 0 {
		t.Errorf("found %v", names)
	}
	if names := h.DisksAt("scsi", "0:0:0:1"); len(names) != 1 || names[0] != "sdb" {
		t.Errorf("found %v, want sdb", names)
	}
}

// qemu can give a disk neither of these identifiers.
func TestIdentifiersOfESXiAndNVMeNamespaces(t *testing.T) {
	id := uuid.MustParse(volume)
	hex := strings.ReplaceAll(volume, "-", "")
	page := "\x00\x83\x00\x28" + "\x02\x01\x00\x04text" + "\x01\x03\x00\x10" + string(id[:]) +
		"\x61\x93\x00\x08the port"
	list := "\x01\x08\x00\x00an EUI64" + "\x02\x10\x00\x00" + string(id[:]) + "\x03\x10\x00\x00" + string(id[:])
	got := append(worldWideNames([]byte(page)), namespaceIDs([]byte(list+"\x00\x00\x00\x00"))...)
	if diff := cmp.Diff([]string{"naa." + hex, "eui." + hex, "uuid." + volume}, got); diff != "" {
		t.Error(diff)
	}
	if !lostVolumeSerial([]string{"naa." + hex}, nil) || lostVolumeSerial([]string{"eui." + hex, "root"}, nil) {
		t.Error("only an identifier that is asked for and names a volume can make a device stale")
	}
}

func FuzzDeviceReplies(f *testing.F) {
	f.Add([]byte("\x00\x80\x00\x03abc"))
	f.Add([]byte("\x00\x80\xff\xffabc"))
	f.Add([]byte("\x00\x80"))
	f.Fuzz(func(t *testing.T, page []byte) {
		worldWideNames(page) // These two must not panic.
		namespaceIDs(page)
		if serial := unitSerial(page); serial != "" && !strings.Contains(string(page[4:]), serial) {
			t.Errorf("%q is not in the page %q", serial, page)
		}
	})
}

func FuzzParseProbe(f *testing.F) {
	f.Add("DEVNAME=/dev/vdb\nLABEL=TYPE=xfs\nTYPE=ext4\nUSAGE=filesystem\n")
	f.Add("PTTYPE=gpt\n")
	f.Add("")
	f.Fuzz(func(t *testing.T, output string) {
		if parseProbe(output) == (Content{}) {
			t.Errorf("%q reads as a blank disk", output)
		}
	})
}
