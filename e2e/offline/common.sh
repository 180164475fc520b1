# What the scripts that assemble an image share. Each is called with: TAG CACHE_FOLDER

readonly tag=$1 cache=$2 engine=${BELLOWS_ENGINE:?run this through cargo xtask}

# Usage: require PROGRAM...
require() {
  [[ $EUID == 0 ]] || { echo "--offline needs root, for debootstrap" >&2; exit 1; }
  local programs=(debootstrap ip unshare "$@")
  [[ $engine != podman ]] || programs+=(runc iptables)
  for program in "${programs[@]}"; do
    command -v "$program" >/dev/null || { echo "--offline needs $program on PATH" >&2; exit 1; }
  done
}

# Installs a minimal Debian, unless that is done already. Usage: install_debian FOLDER PACKAGE,PACKAGE...
install_debian() {
  local -r folder=$1 packages=$2
  [[ ! -e $folder.done || $(<"$folder.done") != "$packages" ]] || return 0
  echo "Installing Debian into $folder" >&2
  rm -rf "$folder" "$folder.done"
  mkdir -p "$folder"
  debootstrap --variant=minbase --include="$packages" bookworm "$folder" ${DEBIAN_MIRROR:+"$DEBIAN_MIRROR"} >"$folder.log" ||
    { tail "$folder.log" >&2; exit 1; }
  rm -rf "$folder"/var/{cache,lib}/apt "$folder"/usr/share/{doc,locale,man}
  echo "$packages" >"$folder.done"
}

# Makes a folder the image of $tag, in place of the last run's. Usage: import_image FOLDER [--change INSTRUCTION]...
import_image() {
  local -r folder=$1
  shift
  # This fails if there is none, which does not matter.
  "$engine" rmi "$tag" >/dev/null 2>&1 || true
  tar -C "$folder" -c . | "$engine" import "$@" - "$tag"
}
