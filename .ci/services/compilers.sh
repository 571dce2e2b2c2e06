# The C and Fortran compilers that build the shim and the compiled heat solvers.
shim_packages=()
command -v gcc >/dev/null || shim_packages+=(gcc libc6-dev)
command -v gfortran >/dev/null || shim_packages+=(gfortran)
command -v make >/dev/null || shim_packages+=(make)
[ -f "$(python -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h" ] ||
    shim_packages+=(python3-dev)
if [ ${#shim_packages[@]} -gt 0 ]; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${shim_packages[@]}"
fi
