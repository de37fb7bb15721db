# Stores standard input at $1, which gets its name only once it is whole.
# Then: its size, its mode, its time or nothing, and "force" or nothing.
set -e
[ ! -d "$1" ] || { echo "sbcast: error: $SLURMD_NODENAME: $1: Is a directory" >&2; exit 1; }
part=$(mktemp -- "$1.XXXXXX")
trap 'rm -f -- "$part"' EXIT
trap 'exit 1' TERM INT
cat > "$part"
[ "$(wc -c < "$part")" -eq "$2" ] || { echo "sbcast: error: the file changed as it was read" >&2; exit 1; }
# Where nodes share the folder, another may have just stored the same file.
if [ -z "$5" ] && [ -e "$1" ] && ! { [ "$SLURM_STEP_NUM_NODES" -gt 1 ] && cmp -s -- "$part" "$1"; }; then
    echo "sbcast: error: $SLURMD_NODENAME: $1: File exists; --force replaces it" >&2
    exit 1
fi
chmod -- "$3" "$part"
[ -z "$4" ] || touch -d "@$4" -- "$part"
mv -f -- "$part" "$1"
