// The probe's main loop, and the commands that act on the process itself.
#include "probe.h"
#include <dlfcn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef TAKE_ADDRESS
// A function pointer in data, which is bound without any PLT.
static int (*volatile by_pointer)(void **, size_t) = hipMalloc;
#endif

static bool run_loader(const char *name, const char *word, size_t number) {
    static void *library;
    void *out;
    if (!strcmp(name, "dlopen")) {
        library = dlopen(word, RTLD_NOW | RTLD_DEEPBIND);
        printf("%d\n", library == NULL);
    } else if (!strcmp(name, "dlclose")) {
        printf("%d\n", dlclose(library));
    } else if (!strcmp(name, "dlsym_malloc")) {
        printf("%d\n", ((int (*)(void **, size_t))dlsym(library, "hipMalloc"))(&out, number));
    } else if (!strcmp(name, "dlsym_live")) {
        printf("%d\n", ((int (*)(void))dlsym(library, "standin_live"))());
#ifdef TAKE_ADDRESS
    } else if (!strcmp(name, "pointer_malloc")) {
        printf("%d\n", by_pointer(&out, number));
#endif
    } else {
        return false;
    }
    return true;
}

static bool run_process(const char *name, char **words, char **argv) {
    if (!strcmp(name, "getenv")) {
        puts(getenv(words[0]) ?: "(unset)");
    } else if (!strcmp(name, "mask")) {
        puts(standin_mask() ?: "(unset)");
    } else if (!strcmp(name, "setenv")) {
        printf("%d\n", setenv(words[0], words[1] ?: "", 1));
    } else if (!strcmp(name, "unsetenv")) {
        printf("%d\n", unsetenv(words[0]));
    } else if (!strcmp(name, "retitle")) { // as setproctitle does
        for (char **entry = environ; entry && *entry; entry++)
            memset(*entry, 0, strlen(*entry));
        printf("%d\n", clearenv());
    } else if (!strcmp(name, "close_all")) {
        for (int fd = 3; fd < 256; fd++)
            close(fd);
        puts("0");
    } else if (!strcmp(name, "close_stderr")) {
        printf("%d\n", close(2));
    } else if (!strcmp(name, "become")) {
        printf("%d\n", setgid(atoi(words[0])) || setuid(atoi(words[0])));
    } else if (!strcmp(name, "fork")) { // the child takes the commands until it exits
        int status;
        pid_t child = fork();
        printf("%d\n", child ? (wait(&status), status) : getpid());
    } else if (!strcmp(name, "exec")) {
        puts("0");
        execv(argv[0], argv);
    } else if (!strcmp(name, "exit")) {
        exit(0);
    } else {
        return false;
    }
    return true;
}

int main(int argc, char **argv) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (char line[8192]; fgets(line, sizeof line, stdin);) {
        char *name = strtok(line, " \n"), *words[8] = {0};
        size_t numbers[8] = {0};
        for (int i = 0; i < 8 && (words[i] = strtok(NULL, " \n")); i++)
            numbers[i] = strtoull(words[i], NULL, 10);
        if (!run_call(name, numbers) && !run_load(name, numbers) &&
            !run_loader(name, words[0], numbers[0]) && !run_process(name, words, argv))
            return 64;
    }
    return 0;
}
