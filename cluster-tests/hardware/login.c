/* login FOLDER SERVICE USER COMMAND: takes a user through PAM as sshd does, with a service file from FOLDER. */
#include <security/pam_appl.h>
#include <stdio.h>
#include <stdlib.h>

static int show(int count, const struct pam_message **messages, struct pam_response **answers, void *unused) {
    (void)unused;
    for (int at = 0; at < count; at++) fprintf(stderr, "%s\n", messages[at]->msg);
    *answers = calloc(count, sizeof **answers);
    return PAM_SUCCESS;
}

int main(int count, char **words) {
    struct pam_conv conversation = {show, NULL};
    pam_handle_t *pam;
    if (count != 5 || pam_start_confdir(words[2], words[3], &conversation, words[1], &pam)) return 2;
    if (pam_acct_mgmt(pam, 0) || pam_open_session(pam, 0)) return 1;
    int failed = system(words[4]);
    return failed || pam_close_session(pam, 0) || pam_end(pam, 0);
}
