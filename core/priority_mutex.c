#include "core/priority_mutex.h"

int priority_mutex_init(pthread_mutex_t *mutex, struct err *e)
{
	pthread_mutexattr_t attributes;
	int cause = pthread_mutexattr_init(&attributes);

	if (cause)
		return err_set(e, cause, "cannot make a lock");
	cause = pthread_mutexattr_setprotocol(&attributes, PTHREAD_PRIO_INHERIT);
	if (!cause)
		cause = pthread_mutex_init(mutex, &attributes);
	pthread_mutexattr_destroy(&attributes);
	return cause ? err_set(e, cause, "cannot make a lock that passes on priority") : 0;
}
