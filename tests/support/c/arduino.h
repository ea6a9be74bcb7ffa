/* A stand-in for the Arduino core, which runs a sketch's loop once. */
#include <stdio.h>
#include <string.h>

static struct {
    void begin(long) {}
    void print(unsigned long number) { printf("%lu", number); }
    void println(const char *text) { puts(text); }
    operator bool() { return true; }
} Serial;

static unsigned long micros() { return 0; }
static void delay(unsigned long) {}

void setup();
void loop();

int main()
{
    setup();
    loop();
}
