/* Runs nc2zarr.insitu.Bridge in an embedded interpreter. nc2zarr.mk has the flags to build it. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <fenv.h>
#include <signal.h>
#include <stdio.h>

#include "nc2zarr.h"

#ifndef NC2ZARR_PYTHON
#error "Define NC2ZARR_PYTHON as the path, in quotes, of the Python that has nc2zarr."
#endif

typedef struct {
    PyGILState_STATE lock;
    fenv_t arithmetic;
} visit;

static int complain(const char *text) {
    fprintf(stderr, "nc2zarr: %s\n", text);
    return -1;
}

/* The interpreter is never finalised, because NumPy can't be loaded a second time. */
static int start_python(void) {
    PyPreConfig early;
    PyPreConfig_InitPythonConfig(&early);
    early.configure_locale = 0;
    early.utf8_mode = 1;
    PyStatus status = Py_PreInitialize(&early);
    if (PyStatus_Exception(status)) return complain(status.err_msg);

    PyConfig config;
    PyConfig_InitPythonConfig(&config);
    config.install_signal_handlers = 0;
    config.configure_c_stdio = 0;
    status = PyConfig_SetBytesString(&config, &config.program_name, NC2ZARR_PYTHON);
    if (!PyStatus_Exception(status)) status = Py_InitializeFromConfig(&config);
    PyConfig_Clear(&config);
    if (PyStatus_Exception(status)) return complain(status.err_msg);

    /* A write to a dead worker must be an error with a message, not a silent death. */
    struct sigaction on_pipe;
    if (sigaction(SIGPIPE, NULL, &on_pipe) == 0 && on_pipe.sa_handler == SIG_DFL)
        signal(SIGPIPE, SIG_IGN);
    /* Without the lock, the bridge's threads send while the solver computes. */
    PyEval_SaveThread();
    return 0;
}

/* A solver may trap floating-point exceptions, and Python raises them as a matter of course. */
static visit enter(void) {
    visit now;
    feholdexcept(&now.arithmetic);
    now.lock = PyGILState_Ensure();
    return now;
}

/* Report the pending exception, if there is one, and go back to the solver. */
static int leave(visit *now) {
    int status = 0;
    if (PyErr_Occurred()) {
        PyObject *kind, *error, *trace;
        PyErr_Fetch(&kind, &error, &trace);
        PyErr_NormalizeException(&kind, &error, &trace);
        PyObject *text = PyObject_Str(error);
        const char *letters = text ? PyUnicode_AsUTF8(text) : NULL;
        status = complain(letters && *letters ? letters : ((PyTypeObject *)kind)->tp_name);
        PyErr_Clear();
        Py_XDECREF(text);
        Py_XDECREF(kind);
        Py_XDECREF(error);
        Py_XDECREF(trace);
    }
    PyGILState_Release(now->lock);
    fesetenv(&now->arithmetic);
    return status;
}

nc2zarr_bridge *nc2zarr_open(const char *description, const char *scheduler, int rank, int ranks,
                             const char *parameters) {
    if (!description || !scheduler) {
        complain("A bridge needs a description and a scheduler.");
        return NULL;
    }
    /* Importing Python's signal module takes Ctrl-C over. It stays the solver's. */
    struct sigaction on_interrupt;
    sigaction(SIGINT, NULL, &on_interrupt);
    fenv_t arithmetic;
    feholdexcept(&arithmetic);
    int failed = Py_IsInitialized() ? 0 : start_python();
    fesetenv(&arithmetic);
    if (failed) return NULL;

    visit now = enter();
    PyObject *signals = PyImport_ImportModule("signal");
    sigaction(SIGINT, &on_interrupt, NULL);
    PyObject *module = signals ? PyImport_ImportModule("nc2zarr.insitu.compiled") : NULL;
    PyObject *bridge = NULL;
    if (module)
        bridge = PyObject_CallMethod(module, "CompiledBridge", "NNiis",
                                     PyUnicode_DecodeFSDefault(description),
                                     PyUnicode_DecodeFSDefault(scheduler), rank, ranks,
                                     parameters ? parameters : "");
    Py_XDECREF(module);
    Py_XDECREF(signals);
    leave(&now);
    return (nc2zarr_bridge *)bridge;
}

/* The Fortran module calls this too. */
int nc2zarr_publish_from(int fortran, nc2zarr_bridge *bridge, const char *name, const void *block,
                         const char *dtype, int ndim, const int64_t *shape, int64_t step) {
    if (!bridge) return complain("Can't publish: the bridge is not open.");
    if (!name || !dtype || ndim < 0 || ndim > 32 || (ndim && !shape))
        return complain("A block needs a name, a type and a shape of at most 32 lengths.");
    visit now = enter();
    Py_XDECREF(PyObject_CallMethod((PyObject *)bridge, "publish", "sNsy#Li", name,
                                   PyLong_FromVoidPtr((void *)block), dtype,
                                   ndim ? (const char *)shape : "",
                                   (Py_ssize_t)(ndim * sizeof *shape), (long long)step, fortran));
    return leave(&now);
}

int nc2zarr_publish(nc2zarr_bridge *bridge, const char *name, const void *block, const char *dtype,
                    int ndim, const int64_t *shape, int64_t step) {
    return nc2zarr_publish_from(0, bridge, name, block, dtype, ndim, shape, step);
}

int nc2zarr_close(nc2zarr_bridge *bridge) {
    if (!bridge) return complain("Can't close: the bridge is not open.");
    visit now = enter();
    Py_XDECREF(PyObject_CallMethod((PyObject *)bridge, "close", NULL));
    Py_DECREF((PyObject *)bridge);
    return leave(&now);
}
